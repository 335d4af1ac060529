//! Reads OpenTelemetry's standard variables.
//!
//! A daemon inherits the variables of the command that starts it, and they may be meant for another program. So a
//! mistake in them is reported, and never keeps the daemon from starting. No report shows a URL or a header.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::sampler::Sampler;
use crate::api;
use crate::platform::variables::Variables;
use crate::util::text;

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const TRACES_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
const SETTING: &str = "otlp_endpoint";
const TRACES_PATH: &str = "/v1/traces";
const PROTOCOL: &str = "http/protobuf";
/// The largest queue that can be asked for. A waiting span takes about 1 KiB.
const MAX_QUEUE_SIZE: u32 = 1 << 20;
/// The largest batch that can be asked for, because a batch is encoded on the serving thread.
const MAX_BATCH_SIZE: u32 = 4096;

pub struct Config {
    pub url: Url,
    pub headers: HeaderMap,
    pub ca_file: Option<PathBuf>,
    /// How long the export of one batch may take.
    pub timeout: Duration,
    /// How long a span waits for its batch to fill.
    pub delay: Duration,
    pub queue_size: usize,
    pub batch_size: usize,
    pub sampler: Sampler,
    /// The attributes that describe the daemon.
    pub resource: BTreeMap<String, String>,
}

impl Config {
    /// Returns the config if tracing is on, and a sentence about each variable that cannot be followed.
    pub fn read(otlp_endpoint: Option<&str>, variables: &Variables) -> (Option<Self>, Vec<String>) {
        let mut reader = Reader { variables, problems: Vec::new() };
        match reader.config(otlp_endpoint) {
            Ok(config) => (config, reader.problems),
            Err(cause) => (None, vec![format!("No traces are sent, because {cause}.")]),
        }
    }

    /// Returns the part of the collector's URL that may be shown.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

/// A variable that is set, and not empty.
#[derive(Clone, Copy)]
struct Variable<'a> {
    name: &'a str,
    value: &'a str,
}

impl Variable<'_> {
    fn is(self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    /// Whether the value is a list that has `word`.
    fn lists(self, word: &str) -> bool {
        self.value.split(',').any(|item| item.trim().eq_ignore_ascii_case(word))
    }

    fn unsupported(self, supported: &str) -> String {
        format!("{} is {}, and only {supported} is supported", self.name, text::printable_name(self.value))
    }

    /// Parses `key=value,key=value`, where the values are percent-encoded.
    fn pairs(self) -> Option<Vec<(String, String)>> {
        let mut pairs = Vec::new();
        for item in self.value.split(',').filter(|item| !item.trim().is_empty()) {
            let (key, value) = item.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            let value = percent_decode_str(value.trim()).decode_utf8().ok()?;
            pairs.push((key.trim().to_owned(), value.into_owned()));
        }
        Some(pairs)
    }
}

struct Reader<'a> {
    variables: &'a Variables,
    /// The problems that leave tracing on.
    problems: Vec<String>,
}

impl<'a> Reader<'a> {
    /// An error turns tracing off, and continues a sentence after "because".
    fn config(&mut self, otlp_endpoint: Option<&str>) -> Result<Option<Config>, String> {
        let exporters = self.get("OTEL_TRACES_EXPORTER");
        let is_disabled = self.get("OTEL_SDK_DISABLED").is_some_and(|disabled| disabled.is("true"))
            || exporters.is_some_and(|exporters| exporters.is("none"));
        let setting = otlp_endpoint.map(|value| Variable { name: SETTING, value });
        let endpoint = self.exporter_option("ENDPOINT").or(setting);
        if is_disabled || (endpoint.is_none() && exporters.is_none()) {
            return Ok(None);
        }
        match exporters {
            Some(exporters) if !exporters.lists("otlp") => return Err(exporters.unsupported("otlp")),
            Some(exporters) if !exporters.is("otlp") => self.report(&exporters.unsupported("otlp")),
            _ => {}
        }
        self.check_transport()?;

        let queue_size = self.number(self.get("OTEL_BSP_MAX_QUEUE_SIZE"), 2048, MAX_QUEUE_SIZE);
        let batch_size = self.number(self.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE"), 512, MAX_BATCH_SIZE);
        Ok(Some(Config {
            url: traces_url(endpoint.unwrap_or(Variable { name: "the endpoint", value: DEFAULT_ENDPOINT }))?,
            headers: self.headers()?,
            ca_file: self.exporter_option("CERTIFICATE").map(|file| PathBuf::from(file.value)),
            timeout: self.milliseconds(self.exporter_option("TIMEOUT"), 10_000),
            delay: self.milliseconds(self.get("OTEL_BSP_SCHEDULE_DELAY"), 5000),
            queue_size: queue_size as usize,
            batch_size: batch_size.min(queue_size) as usize,
            sampler: self.sampler(),
            resource: self.resource(),
        }))
    }

    fn check_transport(&mut self) -> Result<(), String> {
        if let Some(protocol) = self.exporter_option("PROTOCOL").filter(|protocol| !protocol.is(PROTOCOL)) {
            return Err(format!(
                "{}. Collectors usually take it on port 4318",
                protocol.unsupported(PROTOCOL)
            ));
        }
        if let Some(Variable { name, .. }) = self.exporter_option("CLIENT_CERTIFICATE") {
            return Err(format!("{name} is set, and client certificates are not supported"));
        }
        if let Some(compression) = self.exporter_option("COMPRESSION").filter(|it| !it.is("none")) {
            self.report(&format!("{}, so spans are sent uncompressed", compression.unsupported("none")));
        }
        if let Some(propagators) = self.get("OTEL_PROPAGATORS").filter(|it| !it.lists("tracecontext")) {
            self.report(&format!("{}, so that is used", propagators.unsupported("tracecontext")));
        }
        Ok(())
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        let Some(variable) = self.exporter_option("HEADERS") else { return Ok(headers) };
        let malformed =
            || format!("{} is not a list of HTTP headers, as in name=value,name=value", variable.name);
        for (name, value) in variable.pairs().ok_or_else(malformed)? {
            let name = HeaderName::try_from(name).map_err(|_| malformed())?;
            let mut value = HeaderValue::try_from(value).map_err(|_| malformed())?;
            value.set_sensitive(true);
            headers.try_append(name, value).map_err(|_| malformed())?;
        }
        Ok(headers)
    }

    fn sampler(&mut self) -> Sampler {
        let Some(variable) = self.get("OTEL_TRACES_SAMPLER") else { return Sampler::PARENT_BASED_ALWAYS_ON };
        let name = variable.value.to_ascii_lowercase();
        let for_roots = name.strip_prefix("parentbased_");
        let ratio = match for_roots.unwrap_or(&name) {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => self.ratio(),
            _ => {
                let name = text::printable_name(variable.value);
                self.report(&format!(
                    "The sampler {name} is not supported, so parentbased_always_on is used"
                ));
                return Sampler::PARENT_BASED_ALWAYS_ON;
            }
        };
        Sampler { follows_parent: for_roots.is_some(), ratio }
    }

    fn ratio(&mut self) -> f64 {
        let Some(Variable { name, value }) = self.get("OTEL_TRACES_SAMPLER_ARG") else { return 1.0 };
        value.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).unwrap_or_else(|| {
            self.report(&format!("{name} is not a number from 0 to 1, so 1 is used"));
            1.0
        })
    }

    fn resource(&mut self) -> BTreeMap<String, String> {
        let mut resource = BTreeMap::from([
            ("service.name".to_owned(), env!("CARGO_PKG_NAME").to_owned()),
            ("service.version".to_owned(), api::version().to_owned()),
        ]);
        if let Some(attributes) = self.get("OTEL_RESOURCE_ATTRIBUTES") {
            match attributes.pairs() {
                Some(pairs) => resource.extend(pairs),
                None => {
                    self.report(&format!("{} is not a list of key=value, so it is ignored", attributes.name))
                }
            }
        }
        if let Some(service) = self.get("OTEL_SERVICE_NAME") {
            resource.insert("service.name".to_owned(), service.value.to_owned());
        }
        resource
    }

    fn milliseconds(&mut self, variable: Option<Variable<'_>>, default: u32) -> Duration {
        Duration::from_millis(self.number(variable, default, i32::MAX.unsigned_abs()).into())
    }

    fn number(&mut self, variable: Option<Variable<'_>>, default: u32, max: u32) -> u32 {
        let Some(Variable { name, value }) = variable else { return default };
        value.parse().ok().filter(|number| (1..=max).contains(number)).unwrap_or_else(|| {
            self.report(&format!("{name} is not a whole number from 1 to {max}, so {default} is used"));
            default
        })
    }

    /// Looks up an option of the exporter. The variable for traces overrides the one for all signals.
    fn exporter_option(&self, option: &str) -> Option<Variable<'a>> {
        self.get(&format!("OTEL_EXPORTER_OTLP_TRACES_{option}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{option}")))
    }

    fn get(&self, name: &str) -> Option<Variable<'a>> {
        let (name, value) = self.variables.get_key_value(name)?;
        Some(Variable { name, value: value.trim() }).filter(|variable| !variable.value.is_empty())
    }

    fn report(&mut self, problem: &str) {
        self.problems.push(format!("{problem}."));
    }
}

/// The variable for traces is a whole URL, and the general one is the base for all signals. The setting may be either.
fn traces_url(endpoint: Variable<'_>) -> Result<Url, String> {
    let url = Url::parse(endpoint.value).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| format!("{} is not a URL such as {DEFAULT_ENDPOINT}", endpoint.name))?;
    if endpoint.name != TRACES_ENDPOINT {
        let mut base = url.path().trim_end_matches('/');
        if endpoint.name == SETTING {
            base = base.trim_end_matches(TRACES_PATH);
        }
        let path = format!("{base}{TRACES_PATH}");
        url.set_path(&path);
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "https://all.test/otlp/");

    fn read(setting: Option<&str>, variables: &[(&str, &str)]) -> (Option<Config>, Vec<String>) {
        Config::read(setting, &variables.iter().map(|&(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn the_most_specific_endpoint_is_used() {
        let url = |setting, variables: &[_]| read(setting, variables).0.unwrap().url.to_string();
        let setting = Some("http://setting.test:1");
        assert_eq!(url(None, &[("OTEL_TRACES_EXPORTER", "OTLP")]), "http://localhost:4318/v1/traces");
        assert_eq!(url(setting, &[(TRACES_ENDPOINT, "")]), "http://setting.test:1/v1/traces");
        assert_eq!(url(Some("http://setting.test/a/v1/traces"), &[]), "http://setting.test/a/v1/traces");
        assert_eq!(url(setting, &[ENDPOINT]), "https://all.test/otlp/v1/traces");
        assert_eq!(url(setting, &[ENDPOINT, (TRACES_ENDPOINT, "http://t.test/x")]), "http://t.test/x");
    }

    #[test]
    fn tracing_is_silently_off_unless_it_is_asked_for() {
        let cases: [&[_]; 3] = [
            &[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")],
            &[ENDPOINT, ("OTEL_SDK_DISABLED", "TRUE")],
            &[ENDPOINT, ("OTEL_TRACES_EXPORTER", "none")],
        ];
        for variables in cases {
            let (config, problems) = read(None, variables);
            assert!(config.is_none() && problems.is_empty(), "{variables:?}");
        }
    }

    #[test]
    fn each_mistake_is_reported_without_its_secret() {
        for (name, value, stays_on) in [
            ("OTEL_TRACES_EXPORTER", "zipkin", false),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc", false),
            ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer s3cret", false),
            ("OTEL_EXPORTER_OTLP_HEADERS", "key=s3cret%0A1", false),
            ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "client.pem", false),
            (TRACES_ENDPOINT, "user:s3cret@host:4318", false),
            ("OTEL_TRACES_EXPORTER", "console, otlp", true),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip", true),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s", true),
            ("OTEL_BSP_MAX_QUEUE_SIZE", "0", true),
            ("OTEL_RESOURCE_ATTRIBUTES", "a=1,b", true),
            ("OTEL_PROPAGATORS", "b3", true),
        ] {
            let (config, problems) = read(None, &[ENDPOINT, (name, value)]);
            assert_eq!((config.is_some(), problems.len()), (stays_on, 1), "{name}");
            assert!(problems[0].contains(name) && !problems[0].contains("s3cret"), "{problems:?}");
        }
    }

    #[test]
    fn samplers_are_read_with_their_argument() {
        for (name, argument, follows_parent, ratio, problem_count) in [
            ("always_off", "", false, 0.0, 0),
            ("parentbased_traceidratio", "0.25", true, 0.25, 0),
            ("traceidratio", "NaN", false, 1.0, 1),
            ("xray", "", true, 1.0, 1),
        ] {
            let (config, problems) =
                read(None, &[ENDPOINT, ("OTEL_TRACES_SAMPLER", name), ("OTEL_TRACES_SAMPLER_ARG", argument)]);
            assert_eq!(config.unwrap().sampler, Sampler { follows_parent, ratio });
            assert_eq!(problems.len(), problem_count, "{name}");
        }
    }
}
