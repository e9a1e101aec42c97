//! The cache of verdicts and the budget, on real files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::config::tests::config_with;
use crate::model::{Nodegroups, TargetType};
use crate::salt::OverBudget;
use crate::salt::files::disk;
use crate::salt::wire::pack;

const RELEASES: [Release; 2] = [Release::Before3008, Release::Since3008];
/// Backtracks about 2 to the power of the number of `a`s that the text starts with.
const SLOW: &str = r"(a|a(?=.))*(?!.)\1x";

struct Site {
    master: Arc<Master>,
    release: Release,
    cachedir: PathBuf,
    root: TempDir,
}

fn target(text: &str) -> Target {
    Target::parse(TargetType::Compound, &text.into(), None, &Nodegroups::default()).unwrap()
}

impl Site {
    /// `web1` and `db1` have the grain `role`, and `new1` has no data.
    fn new(release: Release) -> Self {
        let root = TempDir::new().unwrap();
        let settings = json!({"root_dir": root.path(), "saltgate": {"python": "/nonexistent"}});
        let config = Arc::new(config_with(&settings));
        let cachedir = config.master.cachedir.clone();
        let mut site = Self { master: Master::new(config.clone()).into(), release, cachedir, root };
        for id in ["db1", "new1", "web1"] {
            site.accept(id);
        }
        site.set_role("web1", "web");
        site.set_role("db1", "db");
        // Again, now that the files tell the release.
        site.master = Master::new(config).into();
        assert_eq!(site.master.release(), release);
        site
    }

    fn accept(&self, id: &str) {
        disk::write(&self.master.settings().pki_dir.join("minions").join(id), b"", 0o600).unwrap();
    }

    fn file(&self, id: &str) -> PathBuf {
        self.cachedir.join(match self.release {
            Release::Before3008 => format!("minions/{id}/data.p"),
            Release::Since3008 => format!("grains/{id}.p"),
        })
    }

    fn packed(&self, role: &str) -> Vec<u8> {
        let grains = json!({"role": role});
        pack::encode(&match self.release {
            Release::Before3008 => json!({"grains": grains}),
            Release::Since3008 => grains,
        })
    }

    /// By a rename, as Salt does it.
    fn set_role(&self, id: &str, role: &str) {
        disk::write(&self.file(id), &self.packed(role), 0o600).unwrap();
    }

    async fn try_covered(&self, text: &str) -> io::Result<String> {
        let target = target(text);
        let matching = self.master.files(move |files| files.accepted()?.covered(target.matcher()));
        Ok(matching.await??.join(" "))
    }

    async fn covered(&self, text: &str) -> String {
        self.try_covered(text).await.unwrap()
    }

    async fn refusal(&self, text: &str) -> Option<OverBudget> {
        OverBudget::of(&self.try_covered(text).await.unwrap_err())
    }

    /// Makes each kind of change, and checks that the next call shows it.
    async fn follows_every_change(&self) {
        let webs = async || self.covered("G@role:web").await;
        assert_eq!(webs().await, "web1");
        self.set_role("db1", "web");
        assert_eq!(webs().await, "db1 web1");
        // In place, to the same size, and within one tick of the file system's clock.
        for (role, wanted) in [("wob", "web1"), ("web", "db1 web1"), ("wub", "web1")] {
            fs::write(self.file("db1"), self.packed(role)).unwrap();
            assert_eq!(webs().await, wanted);
        }
        self.set_role("new1", "web");
        assert_eq!(webs().await, "new1 web1");
        fs::remove_file(self.file("new1")).unwrap();
        assert_eq!(webs().await, "web1");

        let own = |id| match self.release {
            Release::Before3008 => self.cachedir.join("minions").join(id),
            Release::Since3008 => self.file(id),
        };
        fs::rename(own("web1"), own("new1")).unwrap();
        assert_eq!(webs().await, "new1");
        self.set_role("new1", "db");
        assert_eq!(webs().await, "");

        let elsewhere = self.root.path().join("elsewhere");
        let file = self.file("db1");
        for link in [symlink::<&PathBuf, &PathBuf>, fs::hard_link::<&PathBuf, &PathBuf>] {
            fs::write(&elsewhere, self.packed("web")).unwrap();
            fs::remove_file(&file).unwrap();
            link(&elsewhere, &file).unwrap();
            assert_eq!(webs().await, "db1");
            fs::write(&elsewhere, self.packed("wob")).unwrap();
            assert_eq!(webs().await, "");
        }

        self.set_role("web1", "web");
        assert_eq!(webs().await, "web1");
        fs::rename(&self.cachedir, self.root.path().join("old")).unwrap();
        assert_eq!(webs().await, "");
        self.set_role("db1", "web");
        assert_eq!(webs().await, "db1");
    }
}

#[tokio::test]
async fn a_file_is_read_once_for_all_words_and_again_only_after_a_change() {
    let twenty: Vec<_> = (0..20).map(|number| format!("G@role:none{number}")).collect();
    let text = format!("{} or G@role:web", twenty.join(" or "));
    for site in RELEASES.map(Site::new) {
        for _ in 0..2 {
            assert_eq!(site.covered(&text).await, "web1");
            assert_eq!(site.master.data_reads(), 3);
        }
        site.set_role("db1", "web");
        assert_eq!(site.covered(&text).await, "db1 web1");
        assert_eq!(site.master.data_reads(), 4);
    }
}

#[tokio::test]
async fn every_change_shows_in_the_next_call() {
    for site in RELEASES.map(Site::new) {
        site.follows_every_change().await;
    }
}

#[tokio::test]
async fn without_inotify_only_a_file_that_has_aged_is_not_read_again() {
    let sites = RELEASES.map(Site::new);
    for site in &sites {
        site.covered("G@role:web").await;
        site.master.verdicts.stop_inotify();
        let before = site.master.data_reads();
        site.covered("G@role:web").await;
        site.covered("G@role:web").await;
        // `new1` has no file that could be too young.
        assert_eq!(site.master.data_reads() - before, 3 + 2);
    }
    // No program can age a file's `ctime`.
    tokio::time::sleep(Duration::from_millis(3100)).await;
    for site in &sites {
        site.covered("G@role:web").await;
        let before = site.master.data_reads();
        assert_eq!(site.covered("G@role:web").await, "web1");
        assert_eq!(site.master.data_reads(), before);
        site.follows_every_change().await;
    }
}

#[tokio::test]
async fn a_change_that_overflows_the_queue_of_inotify_shows_too() {
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let site = Site::new(Release::Since3008);
    assert_eq!(site.covered("G@role:web").await, "web1");
    let [one, other] = ["a", "b"].map(|name| site.cachedir.join("grains").join(name));
    fs::write(&one, b"").unwrap();
    // A rename makes two events.
    for _ in 0..=limit.trim().parse::<usize>().unwrap() / 4 {
        fs::rename(&one, &other).unwrap();
        fs::rename(&other, &one).unwrap();
    }
    site.set_role("db1", "web");
    assert_eq!(site.covered("G@role:web").await, "db1 web1");
}

#[tokio::test]
async fn pillar_is_followed_from_when_its_folder_appears() {
    let site = Site::new(Release::Since3008);
    assert_eq!(site.covered("I@tier:front").await, "");
    for (tier, wanted) in [("front", "db1"), ("back", "")] {
        let pillar = pack::encode(&json!({"tier": tier}));
        disk::write(&site.cachedir.join("pillar/db1.p"), &pillar, 0o600).unwrap();
        assert_eq!(site.covered("I@tier:front").await, wanted);
    }
}

#[tokio::test]
async fn data_that_expires_is_read_each_time() {
    let site = Site::new(Release::Since3008);
    let wrapped = json!({"data": {"role": "web"}, "_expires": 1e12});
    disk::write(&site.file("db1"), &pack::encode(&wrapped), 0o600).unwrap();
    for reads in [3, 4] {
        assert_eq!(site.covered("G@role:web").await, "db1 web1");
        assert_eq!(site.master.data_reads(), reads);
    }
}

#[tokio::test]
async fn memory_answers_only_by_what_was_confirmed_after_the_time_asked_for() {
    let site = Site::new(Release::Before3008);
    let rule = target("G@role:web");
    let peek = |id, since: Instant| site.master.covers_from_memory(rule.matcher(), id, || since);
    let before = Instant::now();
    assert_eq!(peek("web1", before), None);
    site.covered("G@role:web").await;
    assert_eq!(["web1", "db1", "new1"].map(|id| peek(id, before)), [true, false, false].map(Some));
    assert_eq!(peek("web1", Instant::now()), None);
}

#[tokio::test]
async fn the_verdicts_are_dropped_when_idle() {
    let site = Site::new(Release::Before3008);
    let cache = Arc::clone(&site.master.verdicts);
    site.covered("G@role:web").await;
    cache.sweep();
    assert!(cache.verdict_bytes() > 0);
    (0..40).for_each(|_| cache.sweep());
    assert_eq!(cache.verdict_bytes(), 0);
    assert_eq!(site.covered("G@role:web").await, "web1");
}

#[tokio::test]
async fn a_name_too_long_for_a_file_has_no_data() {
    for release in RELEASES {
        let site = Site::new(release);
        let ids = vec!["web1".into(), "a".repeat(255)];
        let covered =
            |files: &MasterFiles| files.among(ids).covered(target("G@role:web").matcher());
        assert_eq!(site.master.files(covered).await.unwrap().unwrap(), ["web1"]);
    }
}

#[tokio::test]
async fn a_regex_that_gives_up_is_an_error_and_no_verdict() {
    let site = Site::new(Release::Before3008);
    let long = format!("{}-", "a".repeat(40));
    site.accept(&long);
    site.set_role("db1", &long);
    let refusal = site.refusal(&format!("not E@{SLOW}")).await;
    assert!(matches!(refusal, Some(OverBudget::Steps(_))));
    // In a rule, one minion's value leaves only that minion uncovered. In a target it is an error.
    let by_grain = format!("not P@role:{SLOW}");
    assert_eq!(site.covered(&by_grain).await, "web1");
    let possible =
        move |files: &MasterFiles| files.accepted()?.possible(target(&by_grain).matcher());
    let error = site.master.files(possible).await.unwrap().unwrap_err();
    assert!(matches!(OverBudget::of(&error), Some(OverBudget::Steps(_))));
    let slow = target(&format!("E@{SLOW}"));
    assert!(site.master.rules_out(&slow, "web1"));
    assert!(!site.master.rules_out(&slow, &long));
    let negated = target(&format!("not E@{SLOW}"));
    assert_eq!(site.master.covers_from_memory(negated.matcher(), &long, Instant::now), Some(false));
}

/// The regex stays within its limit on each of them, and takes milliseconds.
fn slow_ids() -> Vec<String> {
    (0..100_000).map(|number| format!("{}-{number}", "a".repeat(13))).collect()
}

#[tokio::test]
async fn all_matching_of_a_request_shares_one_budget_of_time() {
    let site = Site::new(Release::Before3008);
    let errors = site.master.files(|files| {
        [(slow_ids(), format!("E@{SLOW}")), (vec!["web1".into()], "web*".into())]
            .map(|(ids, text)| files.among(ids).possible(target(&text).matcher()).unwrap_err())
    });
    assert_eq!(errors.await.unwrap().each_ref().map(OverBudget::of), [Some(OverBudget::Time); 2]);
    assert_eq!(site.covered("web*").await, "web1");
}

#[tokio::test]
async fn matching_ends_when_nobody_waits_for_it() {
    let site = Site::new(Release::Before3008);
    let (sender, outcome) = mpsc::channel();
    let (go, gate) = mpsc::channel();
    let matching = site.master.files(move |files| {
        let candidates = files.among(slow_ids());
        gate.recv().unwrap();
        sender.send(candidates.possible(target(&format!("E@{SLOW}")).matcher()))
    });
    assert!(matching.now_or_never().is_none());
    go.send(()).unwrap();
    assert_eq!(OverBudget::of(&outcome.recv().unwrap().unwrap_err()), Some(OverBudget::Abandoned));
}

#[tokio::test]
async fn a_lazy_answer_goes_on_matching_after_its_call() {
    let site = Site::new(Release::Before3008);
    let files = site.master.files(MasterFiles::for_lazy_reads).await.unwrap();
    assert_eq!(
        files.accepted().unwrap().covered(target("G@role:web").matcher()).unwrap(),
        ["web1"]
    );
}

#[tokio::test]
async fn a_target_within_a_list_needs_only_those_keys() {
    let site = Site::new(Release::Before3008);
    site.accept(".hidden");
    let too_long = "a".repeat(300);
    for (text, ids) in [
        (format!("L@web1,ghost,.hidden,../minions/db1,{too_long} and ( G@a:b or * )"), "web1"),
        ("L@web1 or db1".into(), "db1 new1 web1"),
        ("not L@web1".into(), "db1 new1 web1"),
    ] {
        let target = target(&text);
        let listing = site.master.files(move |it| it.accepted_for(target.matcher()).unwrap().ids);
        assert_eq!(listing.await.unwrap().join(" "), ids);
    }
}
