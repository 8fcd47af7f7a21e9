//! The comparison's in-process workloads under criterion. In the tail cases, "time" is the percentile.

use criterion::{BenchmarkId, Criterion, SamplingMode};
use std::time::Duration;

fn main() {
    let brief = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(300));
    let mut criterion = brief.measurement_time(Duration::from_secs(1)).configure_from_args();
    for case in benches::cases::all() {
        let mut group = criterion.benchmark_group(case.name);
        group.sampling_mode(SamplingMode::Flat);
        for (name, set_up) in &case.contenders {
            let mut workload = None;
            for threads in case.thread_counts() {
                group.bench_function(BenchmarkId::new(*name, threads), |bencher| {
                    let workload = workload.get_or_insert_with(set_up);
                    bencher.iter_custom(|iterations| {
                        let nanoseconds = workload(case.least_operations.max(iterations as usize), threads);
                        Duration::from_secs_f64(nanoseconds * iterations as f64 / 1e9)
                    });
                });
            }
        }
    }
    criterion.final_summary();
}
