/**
 * An array of what is on its way, in place of a literal. V8 takes to making a literal's results in its old generation,
 * where even dead ones keep their messages alive. For the same reason, such objects are made by classes.
 */
export const arrayOf = <Items extends Array<unknown>>(...items: Items): Items => items
