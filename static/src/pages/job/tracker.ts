/** Keeps one job up to date. Events only say what to fetch, except for progress, which they carry. */

import { api, asApiError, type ApiError } from "../../api/client";
import { follow, GAP_TAG } from "../../api/events";
import type {
  Job,
  JobSummary,
  MinionResult,
  Outcome,
  SaltEvent,
  StateProgress,
} from "../../api/types";
import { isRecord } from "../../lib/json";
import { isOnSeveralMasters, minionKey, type Located } from "../../lib/masters";
import { countOf, isOpen, presentIn } from "../../lib/outcomes";
import { Store } from "../../lib/store";
import { literalGlob } from "../../lib/targets";
import { toEntry, type Entry } from "./groups";

export interface JobView {
  job?: JobSummary;
  /** By minion id. */
  entries: Entry[];
  /** Whether every result has been fetched at least once. */
  isWhole: boolean;
  error?: ApiError;
}

const FIRST_PAGE = 100;
/** Keeps a request for changed minions within what proxies take. */
const QUERY_CHARACTERS = 4000;
/** Past this, a group's value is fetched when it is looked at. */
const SAMPLE_CHARACTERS = 50_000_000;
const GATHER_MILLISECONDS = 80;
const PROGRESS_MILLISECONDS = 400;
const RETRY_MILLISECONDS = 3000;
const QUIET_MILLISECONDS = 5000;
/** A job that is done is looked at this many times less often. */
const DONE_LOOKS = 3;

/** The events of a job on one master do not name it, so there it is no part of a minion's key. */
const located = (job: JobSummary | undefined, { minion, master }: Located) => ({
  minion,
  master: isOnSeveralMasters(job) ? (master ?? null) : null,
});

const byIdAndMaster = (a: Entry, b: Entry) =>
  (a.minion === b.minion ? minionKey(a) < minionKey(b) : a.minion < b.minion) ? -1 : 1;

export class JobTracker {
  readonly view = new Store<JobView>({ entries: [], isWhole: false });
  /** One whole result for each group. */
  readonly samples = new Map<string, MinionResult>();
  /** By `minionKey`. It is apart from `view`, since it changes far more often. */
  readonly progress = new Store<ReadonlyMap<string, StateProgress>>(new Map());
  #progress = new Map<string, StateProgress>();
  #progressTimer = 0;
  #sampleCharacters = 0;
  #entries = new Map<string, Entry>();
  #changed = new Set<string>();
  #needs = { all: false, summary: false };
  #isWorking = false;
  #hasHeard = false;
  #hasHeardProgress = false;
  #looksWhileDone = 0;
  #timer = 0;
  #abort = new AbortController();

  constructor(readonly jid: string) {}

  /** Follows the job until the function that it returns is called. */
  start(): () => void {
    // By tag and not by `jid`, whose stream would end before a late return.
    const stopFollowing = follow(
      { tags: [`saltgate/job/${literalGlob(this.jid)}/*`] },
      {
        onStart: this.reload,
        onEvent: (event) => this.#note(event),
        // Without a stream the job is still worth showing.
        onState: (state) => {
          if (state !== "live" && !this.view.value.job) this.reload();
        },
      },
    );
    const looking = window.setInterval(() => void this.#lookIfQuiet(), QUIET_MILLISECONDS);
    return () => {
      stopFollowing();
      clearInterval(looking);
      clearTimeout(this.#timer);
      clearTimeout(this.#progressTimer);
      this.#abort.abort();
    };
  }

  reload = (): void => {
    this.#needs.all = true;
    void this.#work();
  };

  /** No event comes if the stream is refused, or the job is that of a gateway beside another master. */
  async #lookIfQuiet(): Promise<void> {
    const isQuiet = !this.#hasHeard && !this.#isWorking;
    this.#hasHeard = false;
    const before = this.view.value.job;
    // A silent minion may still return after the job is done.
    const isDue = before?.state === "running" || ++this.#looksWhileDone % DONE_LOOKS === 0;
    if (!isQuiet || !before || !isDue || document.hidden) return;
    this.#needs.summary = true;
    // Nor does progress come then. Fetching it costs little, since these minions have no return.
    for (const entry of this.view.value.entries)
      if (isOpen(entry.outcome) && this.#progress.has(minionKey(entry)) && !this.#hasHeardProgress)
        this.#changed.add(entry.minion);
    await this.#work();
    const { job = before, entries } = this.view.value;
    const differs = (outcome: Outcome) =>
      entries.filter((entry) => entry.outcome === outcome).length !== job.counts[outcome];
    if (job.data_deleted !== before.data_deleted) this.samples.clear();
    else if (!presentIn(job.counts).some(differs)) return;
    this.reload();
  }

  #note({ tag, data }: SaltEvent): void {
    this.#hasHeard = true;
    const minion = isRecord(data) && "minion" in data ? data.minion : undefined;
    if (typeof minion === "string" && tag.startsWith(`saltgate/job/${this.jid}/progress/`)) {
      this.#hasHeardProgress = true;
      this.#noteProgress(located(this.view.value.job, data as Located), data as StateProgress);
      return;
    }
    if (tag === GAP_TAG) this.#needs.all = true;
    else if (typeof minion === "string") this.#changed.add(minion);
    else this.#needs.summary = true;
    this.#later(GATHER_MILLISECONDS);
  }

  /** An answer and an event may cross, so the higher count wins. */
  #noteProgress(minion: Located, progress: StateProgress): void {
    if (progress.done < (this.#progress.get(minionKey(minion))?.done ?? 0)) return;
    this.#progress.set(minionKey(minion), progress);
    this.#progressTimer ||= window.setTimeout(() => {
      this.#progressTimer = 0;
      this.progress.set(new Map(this.#progress));
    }, PROGRESS_MILLISECONDS);
  }

  #later(milliseconds: number): void {
    this.#timer ||= window.setTimeout(() => {
      this.#timer = 0;
      void this.#work();
    }, milliseconds);
  }

  /** One request at a time, so that an older answer never replaces a newer one. */
  async #work(): Promise<void> {
    if (this.#isWorking) return;
    this.#isWorking = true;
    try {
      while (this.#needs.all || this.#needs.summary || this.#changed.size > 0) {
        await (this.#needs.all ? this.#fetchAll() : this.#fetchChanged());
      }
    } catch (thrown) {
      const error = asApiError(thrown);
      if (this.#abort.signal.aborted) return;
      this.view.set({ ...this.view.value, error });
      this.#needs.all = true;
      if (error.isPassing) this.#later(RETRY_MILLISECONDS);
    } finally {
      this.#isWorking = false;
    }
  }

  async #fetchAll(): Promise<void> {
    this.#needs = { all: false, summary: false };
    this.#changed.clear();
    const { counts, next_cursor: after } = await this.#fetch({ limit: FIRST_PAGE });
    if (after) {
      // The few that differ from the rest come first.
      const few = presentIn(counts).filter(
        (outcome) => countOf(counts, [outcome]) < countOf(counts) / 4,
      );
      for (const outcome of few) await this.#fetch({ outcome, limit: FIRST_PAGE });
    }
    for (let cursor = after; cursor;) cursor = (await this.#fetch({ cursor })).next_cursor;
    this.view.set({ ...this.view.value, isWhole: true });
  }

  async #fetchChanged(): Promise<void> {
    this.#needs.summary = false;
    const minion = [];
    let characters = 0;
    for (const id of this.#changed) {
      if (characters > QUERY_CHARACTERS) break;
      characters += `&minion=${encodeURIComponent(id)}`.length;
      minion.push(id);
      this.#changed.delete(id);
    }
    let page = await this.#fetch(minion.length > 0 ? { minion } : { limit: 1 });
    while (minion.length > 0 && page.next_cursor)
      page = await this.#fetch({ minion, cursor: page.next_cursor });
    // A minion that joined the job as `pending` had no event.
    if (
      this.#changed.size === 0 &&
      page.state === "done" &&
      countOf(page.counts) > this.#entries.size
    ) {
      this.#needs.all = true;
    }
  }

  async #fetch(query: {
    limit?: number;
    cursor?: string;
    outcome?: Outcome;
    minion?: string[];
  }): Promise<Job> {
    const page = await api.get("/jobs/{jid}", {
      path: { jid: this.jid },
      query,
      signal: this.#abort.signal,
    });
    const { results, ...job } = page;
    // The keys change when a second master's part appears.
    if (
      this.view.value.job &&
      !isOnSeveralMasters(this.view.value.job) &&
      isOnSeveralMasters(job)
    ) {
      this.#entries.clear();
      this.#needs.all = true;
    }
    for (const result of results) {
      const [entry, characters] = toEntry({ ...result, ...located(job, result) });
      this.#entries.set(minionKey(entry), entry);
      if (result.progress) this.#noteProgress(entry, result.progress);
      if (
        !this.samples.has(entry.group) &&
        this.#sampleCharacters + characters <= SAMPLE_CHARACTERS
      ) {
        this.samples.set(entry.group, result);
        this.#sampleCharacters += characters;
      }
    }
    const entries = [...this.#entries.values()].sort(byIdAndMaster);
    this.view.set({ job, entries, isWhole: this.view.value.isWhole });
    return page;
  }
}
