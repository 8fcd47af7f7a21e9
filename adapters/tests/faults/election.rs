//! Controllers under leader election.

use crate::{
    skew::{Steps, ahead_by},
    *,
};
use k8s_openapi::api::coordination::v1::Lease;
use kube_lockfree::{Action, Caches, Election, Error};
use tokio_util::task::AbortOnDropHandle;

const LEASE: &str = "default/lease";

struct Replica {
    election: Election,
    caches: Caches,
    _controller: AbortOnDropHandle<Result<(), Error>>,
}

impl Replica {
    fn start(name: &'static str, skew: i64, leases: &Cluster, steps: &Steps) -> Self {
        let election =
            Election::start(Api::default_namespaced(ahead_by(skew, leases.client())), "lease", name);
        let (caches, steps) = (Caches::new(server_with(&["ns/a"]).client()), Arc::new(steps.clone()));
        let reconcile =
            move |_, _, steps: Arc<Steps>| Steps::clone(&steps).work::<Result<Action, Error>>(name);
        let controller =
            caches.get::<ConfigMap>().controller().leader_election(&election).run(reconcile, steps);
        Self { election, caches, _controller: AbortOnDropHandle::new(tokio::spawn(controller)) }
    }
}

async fn leader_and_standby() -> (Cluster, Steps, [Replica; 2]) {
    let (leases, steps) = (Cluster::new(), Steps::default());
    let first = Replica::start("first", -30, &leases, &steps);
    pass(14).await;
    assert_eq!(steps.turns(), NOTHING, "the Lease may have been deleted under a leader");
    let second = Replica::start("second", 30, &leases, &steps);
    pass(10).await;
    assert_eq!(steps.turns(), ["first"]);
    (leases, steps, [first, second])
}

#[tokio::test(start_paused = true)]
async fn clocks_a_minute_apart_evict_no_leader_and_a_standby_is_healthy() {
    let (_leases, steps, [first, second]) = leader_and_standby().await;
    throughout(600, "the first leads", || first.election.is_leader() && !second.election.is_leader()).await;
    assert_eq!((steps.turns(), second.caches.health()), (vec!["first"], Health::Healthy));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_lease_is_made_again_and_never_gives_two_leaders() {
    let (leases, steps, replicas) = leader_and_standby().await;
    let leaders = || replicas.iter().filter(|replica| replica.election.is_leader()).count();
    for pause in 0..40 {
        leases.expire::<Lease>(LEASE.split_once('/'));
        throughout(pause % 5, "at most one leads", || leaders() <= 1).await;
        if pause % 4 == 0 {
            throughout(25, "at most one leads", || leaders() <= 1).await;
            assert_eq!(leaders(), 1);
        }
    }
    assert!(steps.turns().len() > 1, "the standby never won the race to make it");
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_before_another_begins_and_says_so() {
    for answer in [Answer::Hang, Answer::Status(403), Answer::Status(500)] {
        let (leases, steps, [first, second]) = leader_and_standby().await;
        leases.answer(move |_| answer.clone());
        within_seconds(11, "it stands by", || !first.election.is_leader()).await;
        pass(20).await;
        assert!(!first.caches.health().is_ready() && !second.caches.health().is_ready());
        leases.mend();
        pass(30).await;
        assert_eq!(steps.turns().len(), 2);
        assert!(first.election.is_leader() != second.election.is_leader());
        assert_eq!([first.election.health(), second.election.health()], [Health::Healthy, Health::Healthy]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_resigns_is_followed_within_seconds() {
    let (_leases, steps, [first, second]) = leader_and_standby().await;
    first.election.resign().await;
    within_seconds(6, "the second leads", || second.election.is_leader()).await;
    pass(60).await;
    assert_eq!(steps.turns(), ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_release_that_comes_late_does_not_erase_the_next_holder() {
    let (leases, _steps, [first, _second]) = leader_and_standby().await;
    leases.answer_each(Purpose::Write, Answer::Serve.after(Duration::from_secs(2)));
    let take_over = async {
        pass(1).await;
        leases.put(LEASE, json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": { "holderIdentity": "third" } }));
    };
    tokio::join!(first.election.resign(), take_over);
    assert_eq!(json!(leases.list::<Lease>())[0]["spec"]["holderIdentity"], "third");
}

#[tokio::test(start_paused = true)]
async fn an_election_is_stale_once_it_has_failed_for_15_seconds_though_its_request_still_hangs() {
    let (leases, _steps, [_first, second]) = leader_and_standby().await;
    leases.answer(|_| Answer::Hang);
    within_seconds(8, "it fails", || second.election.health() != Health::Healthy).await;
    pass(13).await;
    assert!(matches!(second.election.health(), Health::Degraded(_)));
    pass(2).await;
    assert!(matches!(second.election.health(), Health::Stale(_)));
}
