use serde_json::json;

use super::*;

const SLEEP: &str = "/opt/salt/bin/python3.10 /usr/bin/salt-run test.sleep 600";

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn process(pid: u32, second: i64, command: &str) -> Process {
    let id = ProcessId { pid, start_ticks: second as u64 * 100, group: pid };
    Process {
        id,
        parent: 1,
        started: at(second),
        is_fork: false,
        is_trusted: true,
        command: command.into(),
    }
}

fn fork(pid: u32, second: i64, parent: &Process, title: &str) -> Process {
    let mut fork = process(pid, second, &format!("{} {title}", parent.command));
    fork.id.group = parent.id.group;
    Process { parent: parent.id.pid, is_fork: true, ..fork }
}

fn sleep_call(second: i64) -> WatchedCall {
    WatchedCall {
        jid: Jid::at(at(second)),
        family: Family::Runner,
        function: "test.sleep".into(),
        user: "root".into(),
        arguments: Some(Arguments::from_fun_args(&[json!(600)])),
        since: Instant::now(),
        is_on_peer: false,
        may_be_on_peer: false,
    }
}

fn look(known: &mut CallProcesses, call: &WatchedCall, living: &[&Process]) -> Liveness {
    let living: Vec<_> = living.iter().copied().cloned().collect();
    known.identify(call, titled(&call.jid, &living), &living, "root", String::new());
    known.judge(&call.jid, &living)
}

fn ended(pid: u32) -> Liveness {
    Liveness::Ended(format!("Its process, {pid}, has ended"))
}

#[test]
fn a_pid_that_is_given_out_again_is_another_process() {
    let (known, call) = (&mut CallProcesses::default(), sleep_call(1));
    assert_eq!(look(known, &call, &[&process(10, 0, SLEEP)]), Liveness::Running);
    assert_eq!(look(known, &call, &[&process(10, 5, SLEEP)]), ended(10));
}

#[test]
fn a_process_that_may_not_be_the_calls_is_no_evidence() {
    for (second, command) in [
        (200, "sudo salt-run test.sleep 600"),
        (200, "python3 /usr/bin/salt-run test.sleep 6000"),
        (200, "python3 /usr/bin/salt-run state.orch 600"),
        (200, "python3 /usr/bin/salt-run --async test.sleep 600"),
        (200, "python3 /usr/bin/salt-run -a pam test.sleep 600"),
        (200, "python3 /usr/bin/salt-run --eauth=pam test.sleep 600"),
        (202, SLEEP),
        (0, SLEEP),
    ] {
        let (known, call) = (&mut CallProcesses::default(), sleep_call(201));
        let other = process(10, second, command);
        assert_eq!(look(known, &call, &[&other]), Liveness::Unknown, "{second} {command}");
        assert_eq!(look(known, &call, &[]), Liveness::Unknown);
    }
}

#[test]
fn like_calls_are_told_apart_by_their_order_or_end_together() {
    let (first, second) = (process(10, 0, SLEEP), process(20, 2, SLEEP));
    let (known, early, late) = (&mut CallProcesses::default(), sleep_call(1), sleep_call(3));
    for call in [&early, &late] {
        assert_eq!(look(known, call, &[&first, &second]), Liveness::Running);
    }
    assert_eq!(look(known, &late, &[&first]), ended(20));
    assert_eq!(look(known, &early, &[&first]), Liveness::Running);

    let (known, calls) = (&mut CallProcesses::default(), [sleep_call(3), sleep_call(4)]);
    for living in [&[&first, &second][..], &[&first], &[&second]] {
        calls.iter().for_each(|call| assert_eq!(look(known, call, living), Liveness::Running));
    }
    assert!(matches!(look(known, &calls[0], &[]), Liveness::Ended(_)));
}

#[test]
fn one_salt_run_that_fits_two_calls_is_evidence_for_neither() {
    let (known, calls) = (&mut CallProcesses::default(), [sleep_call(1), sleep_call(2)]);
    let only = process(10, 0, SLEEP);
    assert_eq!(look(known, &calls[0], &[&only]), Liveness::Running);
    assert_eq!(look(known, &calls[1], &[&only]), Liveness::Unknown);
    calls.iter().for_each(|call| assert_eq!(look(known, call, &[]), Liveness::Unknown));
}

#[test]
fn a_fork_that_outlives_the_call_keeps_it_running() {
    let (known, call) = (&mut CallProcesses::default(), sleep_call(1));
    let main = process(10, 0, SLEEP);
    assert_eq!(look(known, &call, &[&main]), Liveness::Running);
    let orphan = Process { parent: 1, ..fork(11, 2, &main, "") };
    assert_eq!(look(known, &call, &[&orphan]), Liveness::Running);
    assert_eq!(look(known, &call, &[]), ended(10));
}

#[test]
fn a_runner_is_followed_through_its_forks_into_a_daemon() {
    let (known, call) = (&mut CallProcesses::default(), sleep_call(1));
    let master = process(1, 0, "python3 /usr/bin/salt-master");
    let title = format!("MWorker-0 ProcessFunc(x, fun=test.sleep jid={})", call.jid);
    for pid in [10, 12] {
        let forked = fork(pid, 1, &master, &title);
        assert_eq!(look(known, &call, &[&master, &forked]), Liveness::Running);
    }
    assert_eq!(look(known, &call, &[&master]), ended(12));
}

#[test]
fn a_call_in_one_of_the_masters_daemons_ends_when_that_is_replaced() {
    let master = process(1, 0, "python3 /usr/bin/salt-master");
    let by_reactor = WatchedCall { user: REACTOR_USER.into(), ..sleep_call(5) };
    let wheel = WatchedCall { family: Family::Wheel, arguments: None, ..sleep_call(5) };
    for (call, title) in
        [(by_reactor, "Engine(salt.loaded.int.engines.reactor)"), (wheel, "ReqServer MWorker-0")]
    {
        let known = &mut CallProcesses::default();
        assert_eq!(look(known, &call, &[&master, &fork(2, 1, &master, title)]), Liveness::Unknown);
        assert_eq!(look(known, &call, &[&master, &fork(3, 9, &master, title)]), ended(2));
    }
}

#[test]
fn a_call_that_may_be_a_peers_needs_an_earlier_sighting_or_salts_word() {
    let resumed = WatchedCall { may_be_on_peer: true, ..sleep_call(1) };
    let by_reactor = WatchedCall { user: REACTOR_USER.into(), ..resumed.clone() };
    let (master, alike) = (process(1, 0, "python3 /usr/bin/salt-master"), process(10, 0, SLEEP));
    let reactor = fork(2, 0, &master, "engines.reactor");
    for call in [&resumed, &by_reactor] {
        let known = &mut CallProcesses::default();
        assert_eq!(look(known, call, &[&alike, &reactor]), Liveness::Unknown);
        assert_eq!(look(known, call, &[]), Liveness::Unknown);
    }
    let named = fork(10, 1, &master, &format!("ProcessFunc(x jid={})", resumed.jid));
    for (first, its_process) in [(&sleep_call(1), &alike), (&resumed, &named)] {
        let known = &mut CallProcesses::default();
        assert_eq!(look(known, first, &[its_process]), Liveness::Running);
        assert_eq!(look(known, &resumed, &[]), ended(10));
    }
}

#[test]
fn another_accounts_process_is_no_evidence() {
    let call = sleep_call(1);
    let by_reactor = WatchedCall { user: REACTOR_USER.into(), ..sleep_call(1) };
    let master = process(1, 0, "python3 /usr/bin/salt-master");
    for (call, lookalike) in [
        (&call, process(10, 0, SLEEP)),
        (&call, fork(10, 0, &master, &format!("ProcessFunc(x jid={})", call.jid))),
        (&by_reactor, fork(10, 0, &master, "engines.reactor")),
    ] {
        let known = &mut CallProcesses::default();
        let lookalike = Process { is_trusted: false, ..lookalike };
        assert_eq!(look(known, call, &[&lookalike]), Liveness::Unknown);
        assert_eq!(look(known, call, &[]), Liveness::Unknown);
    }
    for (uids, is_trusted) in [
        ("0\t0\t0\t0", true),
        ("99\t99\t0\t99", true),
        ("7\t7\t7\t7", false),
        ("7\t0\t0\t0", false),
    ] {
        assert_eq!(processes::is_trusted(&format!("Name:\tx\nUid:\t{uids}\n"), 99), is_trusted);
    }
}

#[test]
fn a_living_process_is_not_replaced_by_one_that_takes_the_calls_title() {
    let (known, call) = (&mut CallProcesses::default(), sleep_call(1));
    let (real, shell) = (process(10, 0, SLEEP), process(2, 0, "sh"));
    let titled = fork(20, 2, &shell, &format!("ProcessFunc(x jid={})", call.jid));
    for living in [&[&real][..], &[&real, &titled], &[&real]] {
        assert_eq!(look(known, &call, living), Liveness::Running);
    }
    assert!(matches!(look(known, &call, &[]), Liveness::Ended(_)));
}

#[test]
fn the_list_has_this_process() {
    let living = processes::living("root").unwrap();
    let own = living.iter().find(|process| process.id.pid == std::process::id()).unwrap();
    assert!(!own.is_fork && began_by(own, Timestamp::now()));
    assert_eq!(own.id.own_pid(), Some(std::process::id().into()));
}
