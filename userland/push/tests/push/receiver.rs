//! A stand-in for Pyroscope. It is written from the server's published schema and its validation,
//! apart from the product's own types, and enforces the default limits.

use flate2::read::GzDecoder;
use prost::Message;
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($wire:tt)*),)* })*) => {$(
        #[derive(Message)]
        struct $name { $(#[prost($($wire)*)] $field: $type,)* }
    )*};
}

messages! {
    PushRequest { series: Vec<Series> = (message, repeated, tag = "1"), }
    Series {
        labels: Vec<LabelPair> = (message, repeated, tag = "1"),
        samples: Vec<RawSample> = (message, repeated, tag = "2"),
    }
    LabelPair { name: String = (string, tag = "1"), value: String = (string, tag = "2"), }
    RawSample { raw_profile: Vec<u8> = (bytes, tag = "1"), id: String = (string, tag = "2"), }
    Profile {
        sample_type: Vec<ValueType> = (message, repeated, tag = "1"),
        sample: Vec<Sample> = (message, repeated, tag = "2"),
        location: Vec<Location> = (message, repeated, tag = "4"),
        function: Vec<Function> = (message, repeated, tag = "5"),
        string_table: Vec<String> = (string, repeated, tag = "6"),
        time_nanos: i64 = (int64, tag = "9"),
        duration_nanos: i64 = (int64, tag = "10"),
        period_type: Option<ValueType> = (message, optional, tag = "11"),
    }
    ValueType { kind: i64 = (int64, tag = "1"), unit: i64 = (int64, tag = "2"), }
    Sample {
        location_id: Vec<u64> = (uint64, repeated, tag = "1"),
        value: Vec<i64> = (int64, repeated, tag = "2"),
        label: Vec<Label> = (message, repeated, tag = "3"),
    }
    Label { key: i64 = (int64, tag = "1"), text: i64 = (int64, tag = "2"), }
    Location {
        id: u64 = (uint64, tag = "1"),
        address: u64 = (uint64, tag = "3"),
        line: Vec<Line> = (message, repeated, tag = "4"),
    }
    Line { function_id: u64 = (uint64, tag = "1"), }
    Function { id: u64 = (uint64, tag = "1"), name: i64 = (int64, tag = "2"), }
}

pub type Labels = BTreeMap<String, String>;

/// A request, and the profile in it.
#[derive(Clone, Debug)]
pub struct Push {
    pub at: Instant,
    pub status: u16,
    pub request_line: String,
    pub headers: Labels,
    /// As in `process_cpu:cpu:nanoseconds:cpu:nanoseconds`.
    pub profile_type: String,
    pub time_ns: u64,
    pub duration_ns: u64,
    /// Each sample's labels with those of the series, its frames from the root, and its value.
    pub samples: Vec<(Labels, String, u64)>,
    pub addresses: Vec<u64>,
    pub strings: Vec<String>,
}

impl Push {
    pub fn total(&self) -> u64 {
        self.samples.iter().map(|&(.., value)| value).sum()
    }

    pub fn series(&self) -> BTreeSet<&Labels> {
        self.samples.iter().map(|(labels, ..)| labels).collect()
    }
}

pub struct Receiver {
    pub url: String,
    pushes: Arc<Mutex<Vec<Push>>>,
}

impl Receiver {
    pub fn accepting() -> Self {
        Self::start(None, |_| "200 OK".into())
    }

    /// `answer` gives the status, and any headers after it, for the request of each number.
    pub fn start(
        tls: Option<rustls::ServerConfig>,
        answer: impl Fn(usize) -> String + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let this = Self {
            url: format!("{scheme}://{}", listener.local_addr().unwrap()),
            pushes: Arc::default(),
        };
        let (pushes, tls) = (Arc::clone(&this.pushes), tls.map(Arc::new));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = match tls.clone().map(|it| rustls::ServerConnection::new(it).unwrap()) {
                    Some(tls) => serve(rustls::StreamOwned::new(tls, &stream), &pushes, &answer),
                    None => serve(&stream, &pushes, &answer),
                };
            }
        });
        this
    }

    pub fn pushes(&self) -> Vec<Push> {
        self.pushes.lock().unwrap().clone()
    }

    pub fn accepted(&self) -> Vec<Push> {
        self.pushes().into_iter().filter(|push| push.status == 200).collect()
    }
}

fn serve(
    stream: impl Read + Write,
    pushes: &Mutex<Vec<Push>>,
    answer: &dyn Fn(usize) -> String,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let head = Vec::from_iter(
        stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
    );
    let (request_line, headers) = head.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let headers = headers.iter().filter_map(|line| line.split_once(": "));
    let headers =
        Labels::from_iter(headers.map(|(name, value)| (name.to_lowercase(), value.into())));
    let mut body = Vec::new();
    GzDecoder::new(stream.by_ref().take(headers["content-length"].parse().unwrap()))
        .read_to_end(&mut body)?;

    let answer = answer(pushes.lock().unwrap().len());
    // A careless server repeats what it was sent.
    let text = format!("no good: {:?}", headers.get("authorization"));
    let mut pushes = pushes.lock().unwrap();
    pushes.push(decode(&body, answer[..3].parse().unwrap(), request_line.clone(), headers));
    write!(
        stream.get_mut(),
        "HTTP/1.1 {answer}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{text}",
        text.len()
    )?;
    stream.get_mut().flush()
}

/// Panics where the server would refuse or cut the profile, and so fails the test.
fn decode(body: &[u8], status: u16, request_line: String, headers: Labels) -> Push {
    let request = PushRequest::decode(body).unwrap();
    let [Series { labels, samples }] = &request.series[..] else { panic!("not one series") };
    let [RawSample { raw_profile, id }] = &samples[..] else { panic!("not one profile") };
    assert_eq!(Vec::from_iter(id.split('-').map(str::len)), [8, 4, 4, 4, 12]);
    assert!(body.len() <= 2 << 20, "more than the burst of the rate limit");
    let profile = Profile::decode(&raw_profile[..]).unwrap();
    let text = |index: i64| profile.string_table[index as usize].clone();
    assert!(text(0).is_empty() && profile.string_table.iter().all(|it| it.len() <= 65_535));
    assert!(profile.sample.len() <= 16_000);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let window = now - Duration::from_secs(3600)..now + Duration::from_secs(600);
    assert!(window.contains(&Duration::from_nanos(profile.time_nanos as u64)));

    let series = Labels::from_iter(labels.iter().map(|it| (it.name.clone(), it.value.clone())));
    assert!(series.len() == labels.len() && !series["service_name"].is_empty());
    let functions = BTreeMap::from_iter(profile.function.iter().map(|it| (it.id, text(it.name))));
    let frames = BTreeMap::from_iter(
        profile.location.iter().map(|it| (it.id, &*functions[&it.line[0].function_id])),
    );
    assert!(!functions.contains_key(&0) && !frames.contains_key(&0));
    let samples = profile.sample.iter().map(|sample| {
        let own = sample.label.iter().map(|label| (text(label.key), text(label.text)));
        let labels = Labels::from_iter(own.chain(series.clone()));
        assert!(
            labels.len() <= 30
                && labels.iter().all(|(name, value)| name.len() <= 1024 && value.len() <= 2048)
        );
        assert!(
            sample.location_id.len() <= 1000 && sample.value.len() == profile.sample_type.len()
        );
        let stack = Vec::from_iter(sample.location_id.iter().rev().map(|id| frames[id])).join(";");
        (labels, stack, u64::try_from(sample.value[0]).unwrap())
    });
    let types = [&profile.sample_type[0], profile.period_type.as_ref().unwrap()];
    let types = types.map(|it| format!("{}:{}", text(it.kind), text(it.unit)));
    Push {
        at: Instant::now(),
        status,
        request_line,
        headers,
        profile_type: format!("{}:{}", series["__name__"], types.join(":")),
        time_ns: profile.time_nanos as u64,
        duration_ns: profile.duration_nanos as u64,
        samples: samples.collect(),
        addresses: profile.location.iter().map(|it| it.address).collect(),
        strings: profile.string_table.clone(),
    }
}
