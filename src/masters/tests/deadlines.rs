//! A part that waits for its turn on a busy master's request channel.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_queued_part_is_published_only_before_its_deadline() {
    let [a, b, _c] = three_masters().await;
    for (mark, seconds, state, runs) in [("early", 9, "sent", 1), ("late", 22, "not_reached", 0)] {
        b.master.fail_next_publish(mark, PublishFault::Queued { seconds });
        let jid = a.submit_on("a,b", "ann", command("web*", mark), None).await.unwrap();
        pass(30).await;
        assert_eq!(parts(&a.job(&jid).await), format!("a:sent b:{state}"));
        assert_eq!(b.minion("web2").times_begun(mark), runs, "{mark}");
    }
}
