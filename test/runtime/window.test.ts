import { expect, test } from "vitest"
import { Window } from "../../src/runtime/window.ts"

/** Keeps the window full of requests over a link, and gives the link's use and the longest wait of the last half. */
const drive = (window: Window, bytesPerMilli: number, roundTrip: number, start = 0, size = 8192) => {
  const flying: Array<{ sentAt: number; due: number }> = []
  const result = { moved: 0, longest: 0 }
  for (let now = start, busyUntil = start; now < start + 60_000 || flying.length > 0;) {
    while (window.hasRoom && now < start + 60_000) {
      window.take(1, size)
      busyUntil = Math.max(busyUntil, now) + size / bytesPerMilli
      flying.push({ sentAt: now, due: busyUntil + roundTrip })
    }
    const { due, sentAt } = flying.shift()!
    window.release(size, "answered", sentAt, (now = due))
    if (now < start + 30_000 || now >= start + 60_000) continue
    result.moved += size
    result.longest = Math.max(result.longest, now - sentAt - roundTrip)
  }
  return { share: result.moved / 30_000 / bytesPerMilli, longest: result.longest }
}

const near = { bytes: 1 << 20, requests: 256 }

test.for([
  [100, 1],
  [100, 200],
  [1000, 50],
  [10_000, 200],
])("fills %i kB/s with a round trip of %i ms, and keeps the queue short", ([rate = 0, roundTrip = 0]) => {
  const { longest, share } = drive(new Window(near), rate, roundTrip)
  expect([share > 0.95, longest < 600]).toEqual([true, true])
})

test("follows a link that becomes thinner, and one that becomes longer", () => {
  for (const [rate, roundTrip] of [
    [100, 1],
    [2000, 800],
  ] as const) {
    const window = new Window(near)
    drive(window, 10_000, 1)
    const { longest, share } = drive(window, rate, roundTrip, 100_000)
    expect([share > 0.9, longest < 700]).toEqual([true, true])
  }
})

test("halves its requests once for a burst of busy replies, and never goes below one", () => {
  const window = new Window(near)
  window.take(16, 0)
  for (let left = 16; left > 0; left--) window.release(0, "busy", 0, 5)
  expect(window.requestLimit).toBe(8)
  for (let now = 10; now < 20; now++) {
    window.take(1, 0)
    window.release(0, "busy", now, now)
  }
  expect([window.requestLimit, window.hasRoom]).toEqual([1, true])
})
