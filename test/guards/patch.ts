/** Replaces text that the source has exactly once, however it is spaced. */
export const patch = (source: string, right: string, wrong: string): string => {
  const pattern = right.replaceAll(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll(/\s+/g, "\\s+")
  const parts = source.split(new RegExp(pattern))
  if (parts.length !== 2) throw new Error(`${JSON.stringify(right)} is there ${parts.length - 1} times, not once`)
  return parts.join(wrong)
}
