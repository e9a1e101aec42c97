//! The `cache` runner, but for what needs Python's drivers.

use serde_json::Value;

use super::Run::{self, Blocking, Listing};
use super::matching::{BY_CACHE, UNRESOLVED_TARGET};
use super::{FallbackCondition, Native};
use crate::functions::context::{Answer, Args, Failure, FileContext, LargeAnswer};
use crate::model::{Bank, Lazy, Returned};
use crate::salt::{CacheBank, Clearing, MasterFiles, Source};

const TARGET: &str = "tgt=, tgt_type=";
const GRAINS: Clearing = Clearing::Bank(Bank::Grains);
const PILLAR: Clearing = Clearing::Bank(Bank::Pillar);

pub(super) const FUNCTIONS: &[Native] = &[
    by_target("cache.grains", "tgt, tgt_type=, **kwargs", Listing(grains)),
    by_target("cache.pillar", "tgt=, tgt_type=, **kwargs", Listing(pillar)),
    by_target("cache.mine", "tgt=, tgt_type=, **kwargs", Listing(mine)),
    of_minions("cache.clear_grains", TARGET, |context| clear(context, &[GRAINS])).always_recorded(),
    of_minions("cache.clear_pillar", TARGET, |context| clear(context, &[PILLAR])).always_recorded(),
    of_minions("cache.clear_mine", TARGET, |context| clear(context, &[Clearing::Mine]))
        .always_recorded(),
    of_minions("cache.clear_all", TARGET, clear_all).always_recorded(),
    of_minions("cache.clear_mine_func", "tgt=, tgt_type=, clear_mine_func_flag=", clear_function)
        .always_recorded(),
    of_bank("cache.store", "bank, key, data, cachedir=", store).always_recorded(),
    of_bank("cache.fetch", "bank, key, cachedir=", fetch),
    of_bank("cache.flush", "bank, key=, cachedir=", flush).always_recorded(),
    of_bank("cache.list", "bank, cachedir=", list)
        .guard(|files, args| Ok(bank(files, args)?.check(Some(""))?)),
];

type Function = fn(&FileContext) -> Answer;

const fn of_minions(name: &'static str, params: &'static str, function: Function) -> Native {
    by_target(name, params, Blocking(function))
}

const fn by_target(name: &'static str, params: &'static str, run: Run) -> Native {
    const UNLESS: &[FallbackCondition] = &[UNRESOLVED_TARGET];
    Native::runner(name, params, run).needs(BY_CACHE).unless(UNLESS)
}

const fn of_bank(name: &'static str, params: &'static str, function: Function) -> Native {
    Native::runner(name, params, Blocking(function))
        .needs(&[Source::Cache])
        .guard(|files, args| Ok(bank(files, args)?.check(args.optional_text("key")?.as_deref())?))
}

fn targeted(context: &FileContext) -> Result<Vec<String>, Failure> {
    if context.args.given("tgt").is_none() {
        return Ok(Vec::new());
    }
    let target = context.args.target(context.files, "")?;
    Ok(context.files.accepted()?.forecast(target.matcher())?)
}

fn read(context: &FileContext, bank: Bank) -> LargeAnswer {
    let cache = context.files.minion_data();
    let read = move |id: &str| {
        Ok(Some(Returned::Json(cache.read_json(bank, id)?.unwrap_or_else(|| "{}".into()))))
    };
    Ok(Lazy::by_id(targeted(context)?, read).changing().into())
}

fn grains(context: &FileContext) -> LargeAnswer {
    read(context, Bank::Grains)
}

/// Without a target, every pillar that is cached and not empty.
fn pillar(context: &FileContext) -> LargeAnswer {
    if context.args.given("tgt").is_some() {
        return read(context, Bank::Pillar);
    }
    let cache = context.files.minion_data();
    let ids = cache.ids()?;
    let read = move |id: &str| Ok(cache.read_json(Bank::Pillar, id)?.map(Returned::Json));
    Ok(Lazy::by_id(ids, read).changing().into())
}

/// Salt answers for every cached minion when the target matches none.
fn mine(context: &FileContext) -> LargeAnswer {
    let cache = context.files.minion_data();
    let ids = targeted(context)?;
    let ids = if ids.is_empty() { cache.ids()? } else { ids };
    Ok(Lazy::by_id(ids, move |id| Ok(Some(Value::from(cache.mine(id)?).into()))).changing().into())
}

fn clear(context: &FileContext, parts: &[Clearing]) -> Answer {
    let cache = context.files.minion_data();
    let cached = cache.ids()?;
    for id in targeted(context)?.iter().filter(|id| cached.binary_search(id).is_ok()) {
        parts.iter().try_for_each(|part| cache.clear(id, *part))?;
    }
    Ok((!context.args.value("tgt").is_null()).into())
}

fn clear_all(context: &FileContext) -> Answer {
    clear(context, &[PILLAR, GRAINS, Clearing::Mine])
}

fn clear_function(context: &FileContext) -> Answer {
    match context.args.optional_text("clear_mine_func_flag")? {
        Some(function) => clear(context, &[Clearing::MineFunction(&function)]),
        None => Ok(false.into()),
    }
}

fn bank(files: &MasterFiles, args: &Args) -> Result<CacheBank, Failure> {
    Ok(files.cache_bank(args.optional_text("cachedir")?.as_deref(), &args.text("bank")?))
}

fn store(FileContext { files, args, .. }: &FileContext) -> Answer {
    bank(files, args)?.store(&args.text("key")?, args.value("data"))?;
    Ok(Value::Null)
}

fn fetch(FileContext { files, args, .. }: &FileContext) -> Answer {
    Ok(bank(files, args)?.fetch(&args.text("key")?)?)
}

fn list(FileContext { files, args, .. }: &FileContext) -> Answer {
    Ok(bank(files, args)?.list()?.into())
}

fn flush(FileContext { files, args, .. }: &FileContext) -> Answer {
    Ok(bank(files, args)?.flush(args.optional_text("key")?.as_deref())?.into())
}
