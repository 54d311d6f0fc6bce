/** The delays of a stock broker's levels, from level 1. */
export const delayLevelMillis: ReadonlyArray<number> = [
  1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200,
].map((seconds) => seconds * 1000)
