//! What is sent.

use crate::{
    receiver::{Push, Receiver},
    scene::*,
};
use sample_profile::*;
use sample_push::{Credentials, Labels, Server};

/// The profile of time on a CPU.
fn pushed(fill: impl FnOnce(&mut Builder)) -> Push {
    let (scene, receiver) = (Scene::new(), Receiver::accepting());
    let mut builder = scene.run(60);
    fill(&mut builder);
    scene.store(1, builder);
    let pusher = scene.push(&receiver.url, 1);
    wait_until(|| receiver.pushes().len() == 2);
    pusher.finish();
    receiver.pushes().remove(0)
}

#[test]
fn a_request_has_the_form_of_the_makers_own_client_and_few_labels() {
    let (scene, receiver) = (Scene::new(), Receiver::accepting());
    scene.store_busy(1, 60, 10);
    let credentials = Credentials::parse("u:p").ok();
    let server = Server::new(&format!("{}/pre/", receiver.url), Some("t"), credentials).unwrap();
    let pusher = scene.push_as(server, Labels::parse(&["env=a=b".into()]).unwrap(), 1);
    wait_until(|| receiver.pushes().len() == 2);
    pusher.finish();
    assert_eq!(scene.log(), [""; 0]);

    let expected = [
        ("process_cpu:cpu:nanoseconds:cpu:nanoseconds", "app;main;spin"),
        ("off_cpu:off_cpu:nanoseconds::", "app;main;nap"),
    ];
    for (push, (profile_type, stack)) in receiver.pushes().into_iter().zip(expected) {
        // pyroscope-io 1.4.0 sends just these, given the same settings.
        assert_eq!(push.request_line, "POST /pre/push.v1.PusherService/Push HTTP/1.1");
        let headers = ["content-type", "content-encoding", "authorization", "x-scope-orgid"];
        assert_eq!(
            headers.map(|it| &*push.headers[it]),
            ["application/proto", "gzip", "Basic dTpw", "t"]
        );

        assert_eq!((push.time_ns, push.duration_ns), (scene.now_ns - 60 * SECOND, 10 * SECOND));
        let [(labels, frames, value)] = &push.samples[..] else { panic!("{push:?}") };
        assert_eq!((&*push.profile_type, &**frames, *value), (profile_type, stack, 10 * SECOND));
        let labels =
            Vec::from_iter(labels.iter().skip(1).map(|(name, value)| format!("{name}={value}")));
        assert_eq!(
            labels,
            ["env=a=b", "host=web1", "jail=www", "program=app", "service_name=sample"]
        );
    }
}

#[test]
fn no_address_is_sent() {
    const KERNEL: u64 = 0xffff_ffff_8123_4567;
    let push = pushed(|builder| {
        let [kernel, jit, library] = ["/boot/kernel/zfs.ko", "[anon]", "/lib/libz.so"]
            .map(|it| Some(builder.image(Image::new(it, []))));
        let mut frame = |image, offset, is_kernel| {
            let location = builder.location(Location { is_kernel, ..Location::new(image, offset) });
            builder.frame(offset, location)
        };
        let user = [
            frame(None, 0x7f00_1234, false),
            frame(jit, 0x7f00_5678, false),
            frame(library, 0x40, false),
        ];
        let kernel = [frame(None, KERNEL, true), frame(kernel, KERNEL, true)];
        let stack = builder.stack(&user, None, &kernel, false);
        sample(builder, 1, stack, 0, CpuMode::System);
    });
    assert_eq!(push.samples[0].1, "app;libz.so+0x40;[anon];[unknown];[zfs.ko];[kernel]");
    assert!(push.addresses.iter().all(|&address| address == 0));
    assert!(!push.strings.iter().any(|text| text.contains("4567") || text.contains("812")));
}

#[test]
fn many_programs_share_few_series_and_keep_their_names() {
    let push = pushed(|builder| {
        let stack = stack(builder, &["main"]);
        for program in 10..100 {
            builder.process(program, Process::new(program as u32, format!("p{program}")));
            (0..program).for_each(|round| sample(builder, program, stack, round, CpuMode::User));
        }
    });
    assert_eq!((push.series().len(), push.total()), (12, (10..100).sum::<u64>() * ROUND));
    let label = |stack: &str| &*push.samples.iter().find(|it| it.1 == stack).unwrap().0["program"];
    assert_eq!(["p99;main", "p89;main", "p88;main"].map(label), ["p99", "p89", "[other]"]);
}

#[test]
fn too_many_or_too_large_stacks_are_folded_with_their_total_unchanged() {
    for (stacks, padding) in [(20_000, 0), (1500, 3000)] {
        let push = pushed(|builder| {
            for number in 0..stacks {
                let names = [number % 150, number / 150].map(|it| it.to_string());
                let leaf = if padding > 0 { format!("{number:padding$}") } else { "leaf".into() };
                let stack = stack(builder, &[&names[0], &names[1], &leaf]);
                sample(builder, 1, stack, number % 100, CpuMode::User);
            }
            let heavy = stack(builder, &["heavy"]);
            (0..2).for_each(|round| sample(builder, 1, heavy, round, CpuMode::User));
        });
        assert_eq!(push.total(), (stacks + 2) * ROUND);
        let has = |stack: &str| push.samples.iter().any(|it| it.1 == stack);
        assert!(
            has("app;heavy") && has("app;[other stacks]") && push.samples.len() as u64 > stacks / 8
        );
    }
}

#[test]
fn a_deep_stack_keeps_both_its_ends() {
    let push = pushed(|builder| {
        let stack = stack(builder, &[&["main"][..], &["again"; 5000], &["leaf"]].concat());
        sample(builder, 1, stack, 0, CpuMode::User);
    });
    let frames = Vec::from_iter(push.samples[0].1.split(';'));
    assert_eq!(
        (frames.len(), frames[1], frames[499], frames[999]),
        (1000, "main", "[more frames]", "leaf")
    );
}

#[test]
fn bad_settings_are_refused_without_repeating_a_secret() {
    let refusal = |url, secret: Option<&str>| {
        let credentials = secret.map(|it| Credentials::parse(it).unwrap());
        Server::new(url, None, credentials).err().unwrap().to_string()
    };
    for (url, secret, says) in [
        ("https://me:hunter2@a.invalid", None, "no user, password"),
        ("https://a.invalid/?token=hunter2", None, "no user, password"),
        ("http://a.invalid", Some("hunter2"), "use https"),
        ("a.invalid:4040", None, "such as https://"),
        ("ftp://a.invalid", None, "such as https://"),
        ("", None, "such as https://"),
    ] {
        let message = refusal(url, secret);
        assert!(message.contains(says) && !message.contains("hunter2"), "{url}: {message}");
    }
    for secret in ["", "\n", "me:a\nyou:b", "two words", "h\0u\0"] {
        assert!(Credentials::parse(secret).is_err(), "{secret:?}");
    }
    for labels in ["a", "=b", "a=", "__name__=x", "1a=b", "a-b=c", "program=x", "a=b a=c"] {
        assert!(
            Labels::parse(&Vec::from_iter(labels.split(' ').map(Into::into))).is_err(),
            "{labels}"
        );
    }
}
