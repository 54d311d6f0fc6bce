/** Java's `String.hashCode`, by which brokers filter tags and Java producers pick a key's queue. */
export const javaHash = (text: string): number => {
  let hash = 0
  for (let index = 0; index < text.length; index++) hash = (Math.imul(hash, 31) + text.charCodeAt(index)) | 0
  return hash
}
