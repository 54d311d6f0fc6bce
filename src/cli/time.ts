export const timeForms = `a time such as 2026-05-17T09:30:00Z, "2026-05-17 09:30" (local) or 15m (ago; also s, h, d)`

const unitMillis: Readonly<Record<string, number>> = { S: 1000, M: 60_000, H: 3_600_000, D: 86_400_000 }
const ago = /^(\d{1,7}) ?(S|SEC|SECOND|M|MIN|MINUTE|H|HOUR|D|DAY)S?(?: AGO)?$/
const calendar = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?) ?(Z|[+-]\d\d:?\d\d)?)?$/

/** Undefined for any other form: `Date` would guess at 01/02/2026, and turn 30 February into March. */
export const parseTime = (input: string, now: number): Date | undefined => {
  const text = input.trim().toUpperCase()
  const [, amount, unit = ""] = (text.endsWith("MS") ? null : ago.exec(text)) ?? []
  if (amount !== undefined) return new Date(now - Number(amount) * (unitMillis[unit.charAt(0)] ?? 0))
  if (/^\d{13}$/.test(text)) return new Date(Number(text))
  const [, day, clock = "00:00", zone = ""] = calendar.exec(text) ?? []
  const time = new Date(`${day}T${clock}${zone}`)
  return day !== undefined && !Number.isNaN(time.getTime()) && new Date(day).toISOString().startsWith(day)
    ? time
    : undefined
}
