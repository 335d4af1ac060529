//! Runs one step of a batch: its single call, or a call for each of its items.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::journal::{Event, Place};
use super::recorder::Recorder;
use super::references;
use crate::api::{Batch, BatchStep, Code, Delivery, Error};
use crate::call::{
    Arguments, BatchResults, CallContext, CallError, CallRequest, CallResult, CurrentClient, Method,
    PinnedSessions, arguments, pipeline,
};
use crate::jq;
use crate::util::json::JsonText;
use crate::util::{blocking, text};

/// What the steps of one run share.
pub struct Run<'a> {
    pub context: &'a CallContext,
    pub batch: &'a Batch,
    pub recorder: Recorder,
    pub pinned: Rc<PinnedSessions>,
    /// How many calls the batch makes, with each step whose items are not known yet counted as one.
    pub planned_calls: Cell<usize>,
    pub results_size: Cell<usize>,
}

/// How a step or a call ended. A call that was skipped has neither a result nor a failure.
#[derive(Default)]
pub struct Ending {
    pub result: Option<CallResult>,
    /// The error that ends the batch.
    pub failure: Option<CallError>,
}

impl Ending {
    fn failed(error: Error) -> Self {
        Self { result: None, failure: Some(error.into()) }
    }
}

impl Run<'_> {
    pub async fn step(&self, index: usize) -> Ending {
        let step = &self.batch.steps[index];
        let place = Place { step: index, item: None };
        match &step.for_each {
            None => self.call(self.context, place, None).await.unwrap_or_else(Ending::failed),
            Some(filter) => match self.items(place, filter).await {
                Ok(items) => self.call_for_each(index, step, &items).await,
                Err(error) => Ending::failed(error),
            },
        }
    }

    /// Returns the items of a step. They are recorded, so that a resumed run has the same ones.
    async fn items(&self, place: Place, filter: &str) -> Result<Vec<JsonText>, Error> {
        let settings = &self.context.settings;
        let list = match self.recorder.take_earlier(self.context, place).await?.and_then(|entry| entry.json) {
            Some(list) => list,
            None => {
                let input = self.filter_input(None).await;
                let list = self.context.run_filter(jq::items(filter, &input, settings.jq_timeout.0)).await?;
                self.recorder.record(self.context, place, Event::Items, Some(list.clone())).await?;
                list
            }
        };
        let room = (settings.max_batch_calls + 1).saturating_sub(self.planned_calls.get());
        let split = move || {
            let count = serde_json::from_str::<Vec<serde::de::IgnoredAny>>(list.as_str())
                .map_or(0, |items| items.len());
            if count > room {
                Err(count)
            } else {
                Ok(serde_json::from_str::<Vec<JsonText>>(list.as_str()).unwrap_or_default())
            }
        };
        let items = blocking::always(split).await.map_err(|count| {
            Code::TooLarge.error(format!(
                "forEach yields {count} items, and the batch has room for {room} (the setting max_batch_calls). \
                 Select fewer."
            ))
        })?;
        self.planned_calls.set(self.planned_calls.get() + items.len() - 1);
        Ok(items)
    }

    /// Calls the tool for each item. After a failure no further call begins, and those under way are awaited.
    async fn call_for_each(&self, index: usize, step: &BatchStep, items: &[JsonText]) -> Ending {
        let mut results = vec![None; items.len()];
        let mut failure: Option<CallError> = None;
        let mut waiting = items.iter().enumerate();
        let mut under_way = FuturesUnordered::new();
        loop {
            while failure.is_none()
                && under_way.len() < step.concurrency.get()
                && let Some((position, item)) = waiting.next()
            {
                let place = Place { step: index, item: Some(position) };
                under_way.push(async move { (position, self.call_for_item(step, place, item).await) });
            }
            let Some((position, ending)) = under_way.next().await else { break };
            results[position] = ending.result;
            // Of several failures, the caller must hear of the one that leaves the most doubt.
            if let Some(error) = ending.failure
                && failure
                    .as_ref()
                    .is_none_or(|first| first.delivery().and(error.delivery()) != first.delivery())
            {
                self.context
                    .history
                    .add_notices(failure.as_ref().map(|_| "Several items failed.".to_owned()));
                self.update(|results| results.current_item = Some(position));
                failure = Some(error);
            }
        }
        let size = results.iter().flatten().map(|result: &CallResult| result.json.size()).sum();
        Ending {
            result: Some(blocking::if_large(size, move || CallResult::of_items(&results)).await),
            failure,
        }
    }

    async fn call_for_item(&self, step: &BatchStep, place: Place, item: &JsonText) -> Ending {
        let batch_history = &self.context.history;
        if step.concurrency.get() == 1 {
            return self.call(self.context, place, Some(item)).await.unwrap_or_else(Ending::failed);
        }
        // A context follows one call at a time, so each of the calls that overlap gets its own.
        let client = CurrentClient::new(self.context.client.peer(), Vec::new());
        let own = self.context.for_job(self.context.caller.clone(), client);
        batch_history.delivery.set(Delivery::MaybeRan);
        let ending = self.call(&own, place, Some(item)).await.unwrap_or_else(Ending::failed);
        batch_history.add_notices(own.history.take_notices());
        if ending.failure.is_some() {
            batch_history.recorded_error.set(own.history.recorded_error.get());
        }
        ending
    }

    /// Makes one call in `context`, unless an earlier attempt has made it or its `if` does not hold.
    async fn call(
        &self,
        context: &CallContext,
        place: Place,
        item: Option<&JsonText>,
    ) -> Result<Ending, Error> {
        context.history.delivery.set(Delivery::NotSent);
        if let Some(earlier) = self.recorder.take_earlier(context, place).await? {
            let size = earlier.json.as_ref().map_or(0, JsonText::size);
            let result = blocking::if_large(size, move || earlier.json.and_then(CallResult::parse)).await;
            return Ok(self.count(Ending { result, failure: None }));
        }
        self.check_results_size()?;
        let step = &self.batch.steps[place.step];
        let Some(request) = self.request(step, item).await? else {
            self.recorder.record(context, place, Event::Skipped, None).await?;
            return Ok(Ending::default());
        };

        self.recorder.record(context, place, Event::Started, None).await?;
        let ending = self.count(self.judge(step, pipeline::run(context, &request).await));
        let event = match ending.failure.as_ref().map(CallError::delivery) {
            None => Event::Finished,
            Some(Delivery::NotSent) => Event::NotSent,
            Some(Delivery::Ran) => Event::Failed,
            Some(Delivery::MaybeRan) => return Ok(ending),
        };
        let json = ending.result.as_ref().map(|result| result.json.clone());
        // If this entry is lost, the call counts as one of unknown outcome, and the next call's entry fails the batch.
        let _ = self.recorder.record(context, place, event, json).await;
        Ok(ending)
    }

    /// Returns the call with its references filled in, or `None` if the step's `if` does not hold.
    async fn request(&self, step: &BatchStep, item: Option<&JsonText>) -> Result<Option<CallRequest>, Error> {
        let mut request =
            CallRequest::from_step(Method::CallTool, step.call.clone(), self.batch.options.clone());
        request.pinned = Some(self.pinned.clone());
        let has_references = references::are_in(&step.call.args).await;
        if !has_references && step.condition.is_none() {
            return Ok(Some(request));
        }
        let input = self.filter_input(item).await;
        if let Some(condition) = &step.condition {
            let timeout = self.context.settings.jq_timeout.0;
            let value = self.context.run_filter(jq::value(condition, &input, timeout)).await?;
            if value.is_none_or(|value| matches!(value.as_str(), "false" | "null")) {
                return Ok(None);
            }
        }
        if has_references {
            self.fill_references(&step.call.server, &mut request.arguments, &input).await?;
            request.options.file_refs = false;
        }
        Ok(Some(request))
    }

    /// Reads the files first, so that nothing which a server returned is ever taken for a `file://` reference.
    async fn fill_references(
        &self,
        server: &str,
        arguments: &mut Arguments,
        input: &JsonText,
    ) -> Result<(), Error> {
        let context = self.context;
        let written = arguments.json.clone();
        let with_files =
            arguments::read_files(context, server, written.clone(), &self.batch.options).await?.json;
        let timeout = context.settings.jq_timeout.0;
        arguments.json = context.run_filter(references::fill(&with_files, input, timeout)).await?;
        if !Arc::ptr_eq(&with_files, &written) {
            arguments.before_files =
                Some(context.run_filter(references::fill(&written, input, timeout)).await?);
        }
        Ok(())
    }

    async fn filter_input(&self, item: Option<&JsonText>) -> JsonText {
        let (earlier, item) = (self.context.history.batch.borrow().clone(), item.cloned());
        let size = earlier.as_ref().map_or(0, |earlier| earlier.size() + earlier.params.size());
        blocking::if_large(size, move || {
            let input = earlier.as_ref().map_or_else(JsonText::empty_object, BatchResults::to_filter_input);
            match item {
                Some(item) => input.with_json("item", &item),
                None => input,
            }
        })
        .await
    }

    /// Decides whether the way in which a call ended also ends the batch.
    fn judge(&self, step: &BatchStep, outcome: Result<CallResult, CallError>) -> Ending {
        match outcome {
            Ok(result) if result.is_error && self.batch.stop_on_error => {
                let tool = text::printable_name(&step.call.tool);
                let error =
                    Code::ServerError.error(format!("{tool} returned an error, so later calls did not run."));
                Ending { result: Some(result), failure: Some(error.with_delivery(Delivery::Ran).into()) }
            }
            Ok(result) => Ending { result: Some(result), failure: None },
            Err(mut error) => Ending { result: error.take_result(), failure: Some(error) },
        }
    }

    /// Counts a call's result toward the batch's limit, and the call among those that have finished.
    fn count(&self, ending: Ending) -> Ending {
        if let Some(result) = &ending.result {
            self.results_size.set(self.results_size.get() + result.json.size());
            self.update(|results| results.finished_calls += usize::from(ending.failure.is_none()));
        }
        ending
    }

    fn check_results_size(&self) -> Result<(), Error> {
        let limit = self.context.settings.max_message_size;
        if self.results_size.get() <= limit.bytes() {
            return Ok(());
        }
        Err(Code::TooLarge.error(format!(
            "The results so far exceed {limit} (the setting max_message_size). Send the remaining calls separately."
        )))
    }

    pub fn update(&self, update: impl FnOnce(&mut BatchResults)) {
        if let Some(results) = self.context.history.batch.borrow_mut().as_mut() {
            update(results);
        }
    }
}
