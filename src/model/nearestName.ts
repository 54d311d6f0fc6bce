/** How many letters two names share, in the same order. */
const sharedLetters = (a: string, b: string): number => {
  let row = Array.from({ length: b.length + 1 }, () => 0)
  for (const letter of a) {
    const next = [0]
    for (let i = 0; i < b.length; i++) {
      next.push(letter === b[i] ? (row[i] ?? 0) + 1 : Math.max(row[i + 1] ?? 0, next[i] ?? 0))
    }
    row = next
  }
  return row[b.length] ?? 0
}

/** The valid name that is most like a wrong one, in any letter case. */
export const nearestName = (wrong: string, valid: Iterable<string>): string => {
  const typed = wrong.slice(0, 64).toLowerCase()
  const likeness = (name: string): number => sharedLetters(typed, name.toLowerCase()) / (typed.length + name.length)
  return [...valid].reduce((best, name) => (likeness(name) > likeness(best) ? name : best))
}
