from benchmarks.workload import Workload

WORKLOADS: list[Workload] = []
