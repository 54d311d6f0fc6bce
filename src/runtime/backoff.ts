/** The pause after a failure: short enough that work resumes within seconds of a fault's end. */
export const pauseAfter = (failures: number): number => Math.min(50 * 2 ** failures, 1000)

/** One or two failures may be only a connection that was replaced, so a problem is reported from this many on. */
export const failuresToReport = 3
