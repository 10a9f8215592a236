//! How it gets there.

use crate::{receiver::Receiver, scene::*};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use sample_push::{Credentials, Labels, Server};
use std::{env, path::Path, process::Command, time::Duration};

/// For each profile that was accepted: how many seconds ago it began, and its total in seconds.
fn times(scene: &Scene, receiver: &Receiver) -> Vec<(u64, u64)> {
    let accepted = receiver.accepted().into_iter();
    accepted.map(|push| ((scene.now_ns - push.time_ns) / SECOND, push.total() / SECOND)).collect()
}

fn with_token(url: &str, token: &str) -> Server {
    Server::new(url, None, Some(Credentials::parse(token).unwrap())).unwrap()
}

#[test]
fn a_growing_segment_goes_out_in_slices_and_its_rest_at_the_end() {
    let (scene, receiver) = (Scene::new(), Receiver::accepting());
    scene.store_busy(1, 900, 10);
    let (pusher, mut builder) = (scene.push(&receiver.url, 2), scene.run(100));
    let mut file = scene.file(2, &builder);
    for (seconds, pushes) in [(12, 2), (13, 4)] {
        spin(&mut builder, seconds);
        file.append(&builder.piece()).unwrap();
        wait_until(|| receiver.pushes().len() >= pushes);
        assert_eq!(receiver.pushes().len(), pushes);
    }
    pusher.finish();
    // The store's past, from before it was ever pushed, is not among them.
    assert_eq!(
        times(&scene, &receiver),
        [(100, 10), (100, 10), (90, 10), (90, 10), (80, 5), (80, 5)]
    );
}

#[test]
fn a_busy_server_gets_all_once_and_oldest_first_after_a_growing_wait() {
    let receiver = Receiver::start(None, |number| {
        match number {
            1 => "429 Too Many Requests\r\nretry-after: 3",
            2 | 3 => "503 Service Unavailable",
            _ => "200 OK",
        }
        .into()
    });
    let scene = Scene::new();
    scene.store_busy(1, 100, 20);
    scene.store_busy(2, 50, 3);
    let pusher = scene.push(&receiver.url, 1);
    wait_until(|| receiver.accepted().len() >= 6);
    pusher.finish();
    assert_eq!(
        times(&scene, &receiver),
        [(100, 10), (100, 10), (90, 10), (90, 10), (50, 3), (50, 3)]
    );
    for (pair, least_s) in receiver.pushes()[1..].windows(2).zip([3, 2, 4]) {
        assert!(pair[1].at - pair[0].at >= Duration::from_secs(least_s));
    }
    assert_eq!(
        [scene.lines_with("429"), scene.lines_with("works again"), scene.log().len()],
        [1, 1, 2]
    );
}

#[test]
fn a_restart_sends_what_the_last_run_could_not_but_nothing_an_hour_old() {
    let scene = Scene::new();
    let down = Receiver::start(None, |number| {
        if number == 0 { "200 OK" } else { "502 Bad Gateway" }.into()
    });
    scene.store_busy(1, 9000, 10);
    scene.store_busy(2, 4000, 10);
    scene.store_busy(3, 100, 20);
    let pusher = scene.push(&down.url, 1);
    wait_until(|| down.pushes().len() >= 2);
    pusher.finish();
    assert_eq!([scene.lines_with("an hour old"), scene.lines_with("sends the rest")], [1, 1]);

    let up = Receiver::accepting();
    let pusher = scene.push(&up.url, 4);
    wait_until(|| up.pushes().len() >= 3);
    pusher.finish();
    scene.push(&up.url, 4).finish();
    assert_eq!(
        [times(&scene, &down), times(&scene, &up)],
        [vec![(100, 10)], vec![(100, 10), (90, 10), (90, 10)]]
    );
}

#[test]
fn a_server_that_is_not_there_is_told_of_and_holds_up_no_exit() {
    // It listens, so that the port stays ours, and never answers.
    let (scene, silent) = (Scene::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    scene.store_busy(1, 100, 10);
    scene.push(&format!("http://{}", silent.local_addr().unwrap()), 1).finish();
    assert_eq!(scene.lines_with("sends the rest"), 1, "{:?}", scene.log());
}

#[test]
fn a_refusal_is_told_once_and_skipped_and_credentials_reach_no_log_and_no_redirect() {
    let (scene, elsewhere) = (Scene::new(), Receiver::accepting());
    let redirect = format!("307 Temporary Redirect\r\nlocation: {}/", elsewhere.url);
    let receiver = Receiver::start(None, move |number| match number {
        0..3 => "400 Bad Request".into(),
        3 => redirect.clone(),
        4 => "401 Unauthorized".into(),
        _ => "200 OK".into(),
    });
    scene.store_busy(1, 100, 30);
    // As an editor on Windows saves it.
    let server = with_token(&receiver.url, "\u{feff}hunter2\r\n");
    let pusher = scene.push_as(server, Labels::default(), 1);
    wait_until(|| receiver.pushes().len() >= 6);
    pusher.finish();
    assert_eq!((times(&scene, &receiver), elsewhere.pushes().len()), (vec![(80, 10)], 0));
    assert_eq!(receiver.pushes()[0].headers["authorization"], "Bearer hunter2");
    let lines = ["400 Bad Request: no good", "redirects are not", "401", "refused 5", "hunter2"];
    assert_eq!(lines.map(|text| scene.lines_with(text)), [1, 1, 1, 1, 0], "{:?}", scene.log());
}

#[allow(deprecated, reason = "there is only one provider")]
fn with_certificate(folder: &Path) -> Receiver {
    let chain = vec![CertificateDer::from_pem_file(folder.join("cert")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(folder.join("key")).unwrap();
    let tls = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
    Receiver::start(Some(tls.unwrap()), |_| "200 OK".into())
}

/// The trusted certificates come from the environment, so the test runs itself again with those.
#[test]
fn https_needs_a_trusted_certificate() {
    let Some(folder) = env::var_os("SAMPLE_TEST_CERTIFICATES") else {
        let folder = tempfile::tempdir().unwrap();
        for name in ["trusted", "stranger"] {
            let script = "mkdir $0 && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                -keyout $0/key -out $0/cert -subj /CN=$0 -addext subjectAltName=IP:127.0.0.1 \
                -addext basicConstraints=critical,CA:false";
            let made = Command::new("sh")
                .args(["-c", script, name])
                .current_dir(&folder)
                .output()
                .unwrap();
            assert!(made.status.success(), "{made:?}");
        }
        let mut again = Command::new(env::current_exe().unwrap());
        again.arg("https_needs").env("SAMPLE_TEST_CERTIFICATES", folder.path());
        let output =
            again.env("SSL_CERT_FILE", folder.path().join("trusted/cert")).output().unwrap();
        return assert!(
            String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"),
            "{output:?}"
        );
    };
    for (name, pushes) in [("trusted", 2), ("stranger", 0)] {
        let (scene, receiver) = (Scene::new(), with_certificate(&Path::new(&folder).join(name)));
        scene.store_busy(1, 100, 10);
        let pusher = scene.push_as(with_token(&receiver.url, "hunter2"), Labels::default(), 1);
        wait_until(|| receiver.pushes().len() == 2 || scene.lines_with("certificate") > 0);
        pusher.finish();
        assert_eq!(receiver.pushes().len(), pushes, "{:?}", scene.log());
    }
}
