export * as Allocation from "./Allocation.ts"
export { RebalanceService } from "./RebalanceService.ts"
