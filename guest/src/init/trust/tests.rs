use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use proptest::prelude::*;

use super::*;

fn public_roots() -> String {
    fs::read_to_string(BUNDLES[0]).unwrap()
}

#[test]
fn every_public_root_is_read() {
    let pem = public_roots();
    let roots = Certificate::all_in(&pem);
    assert_eq!(roots.len(), pem.matches("BEGIN CERTIFICATE").count());
    let names_itself =
        |root: &&Certificate| root.der[root.issuer.clone()] == root.der[root.subject.clone()];
    assert!(roots.iter().filter(names_itself).count() > 50);
}

#[test]
fn a_block_that_is_no_certificate_is_skipped() {
    let pem = public_roots();
    let damaged = format!(
        "-----BEGIN CERTIFICATE-----\nZmlyc3Q=\n-----END CERTIFICATE-----\n\
         -----BEGIN CERTIFICATE-----\n!\n{}",
        pem.replace('\n', "\r\n")
    );
    assert_eq!(
        Certificate::all_in(&damaged).len(),
        Certificate::all_in(&pem).len()
    );
}

#[test]
fn sqlite_finds_the_nss_database_sound_with_no_certificate_one_or_too_many() {
    let roots = Certificate::all_in(&public_roots());
    let file = tempfile::NamedTempFile::new().unwrap();
    for (given, rows) in [(0, 0..=0), (1, 2..=2), (roots.len(), 20..=100)] {
        fs::write(&file, nss::database(&roots[..given])).unwrap();
        let program = "import sqlite3, sys
query = sqlite3.connect(sys.argv[1]).execute
assert query('pragma integrity_check').fetchall() == [('ok',)]
print(len(query('select * from nssPublic').fetchall()), end='')";
        let output = Command::new("python3")
            .args(["-c", program])
            .arg(file.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let found: usize = String::from_utf8(output.stdout).unwrap().parse().unwrap();
        assert!(rows.contains(&found), "{found} rows for {given}");
    }
}

/// An HTTPS server on loopback, and a folder with both stores, in which its CA is the last root.
struct Site {
    folder: tempfile::TempDir,
    server: Child,
    url: String,
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut server = Command::new("python3")
            .args(["-uc", include_str!("site.py")])
            .current_dir(&folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let url = lines.next().unwrap().unwrap();

        let ca = fs::read_to_string(folder.path().join("ca.pem")).unwrap();
        let bundle = Certificate::all_in(&(public_roots() + &ca));
        let mut java = java::Store::create(&folder.path().join("cacerts"), bundle.len()).unwrap();
        for part in bundle.chunks(100) {
            java.add(part).unwrap();
        }
        java.finish().unwrap();
        let database = nss::database(&bundle[bundle.len() - 2..]);
        fs::write(folder.path().join("cert9.db"), database).unwrap();
        Self {
            folder,
            server,
            url,
        }
    }

    /// `setting`, with this site's stores in place of a guest's.
    fn localised(&self, setting: &str) -> String {
        setting.replace(STORES, self.folder.path().to_str().unwrap())
    }

    /// The output of a shell script, which has the site's folder for a home and its URL as `$0`.
    fn visit(&self, script: &str) -> String {
        let output = Command::new("sh")
            .args(["-c", script, &self.url])
            .current_dir(&self.folder)
            .env("HOME", self.folder.path())
            .output()
            .unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

#[test]
fn java_trusts_the_ca_once_it_has_the_option() {
    let site = Site::new();
    let program = "class Get { public static void main(String[] urls) throws Exception {
        new java.net.URL(urls[0]).openStream().transferTo(System.out); } }";
    fs::write(site.folder.path().join("Get.java"), program).unwrap();
    let refused = site.visit("javac Get.java && java Get $0");
    assert!(refused.contains("SSLHandshakeException"), "{refused}");

    let option = site.localised(USE_JAVA_STORE);
    // With a password, Java also checks the store's checksum.
    for more in ["", "-Djavax.net.ssl.trustStorePassword=changeit"] {
        let page = site.visit(&format!("{JAVA_OPTIONS}={option} java {more} Get $0"));
        assert!(page.contains("Directory listing"), "{page}");
    }
}

#[test]
fn chromium_trusts_the_ca_once_its_home_names_the_database() {
    let site = Site::new();
    let browse = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
        --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --dump-dom $0";
    let home = site.folder.path().join(".pki/nssdb");
    fs::create_dir_all(&home).unwrap();
    let refused = site.visit(browse);
    assert!(refused.contains("ERR_CERT_AUTHORITY_INVALID"), "{refused}");

    let modules = home.join("pkcs11.txt");
    let own = fs::read_to_string(&modules).unwrap_or_default();
    fs::write(modules, own + &site.localised(NSS_MODULE)).unwrap();
    let page = site.visit(browse);
    assert!(page.contains("Directory listing"), "{page}");
}

proptest! {
    #[test]
    fn a_damaged_certificate_causes_no_panic(place in 0..200usize, byte: u8, len in 0..2000usize) {
        use base64::Engine;

        let mut der = Certificate::all_in(&public_roots()).remove(0).der;
        der[place] = byte;
        for der in [&der[..], &der[..len.min(der.len())]] {
            let text = base64::engine::general_purpose::STANDARD.encode(der);
            let found = Certificate::all_in(&format!("-----BEGIN CERTIFICATE-----\n{text}\n-"));
            prop_assert_eq!(nss::database(&found).len(), 64 << 10);
        }
    }
}
