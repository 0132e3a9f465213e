//! Other people's programs: SoftHSM, OpenSSL, and whatever else a test names.

use std::{fs, process::Command};

use super::{Network, PIN, Run};

impl Network {
    /// Runs a program in this folder, with words that are split at spaces.
    #[track_caller]
    pub fn tool(&self, words: &str) -> Run {
        let mut words = words.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.env("SOFTHSM2_CONF", self.path("softhsm.conf"));
        Run::of(command.args(words).current_dir(self.dir()))
    }

    /// Sets up a token in the folder `tokens`, and gives the URI of an object in it.
    pub fn token(&self, label: &str, object: &str) -> String {
        fs::create_dir_all(self.path("tokens")).unwrap();
        let settings = format!(
            "directories.tokendir = {}\nlog.level = ERROR\n",
            self.path("tokens").display()
        );
        fs::write(self.path("softhsm.conf"), settings).unwrap();
        self.tool(&format!(
            "softhsm2-util --init-token --free --label {label} --pin {PIN} --so-pin 12345678"
        ))
        .ok();
        format!("pkcs11:token={label};object={object}?module-path=/usr/lib/softhsm/libsofthsm2.so")
    }

    /// Makes `NAME.crt` and `NAME.key`: an authority, or with one a certificate for loopback.
    pub fn certify(&self, name: &str, authority: Option<&str>) {
        let signed = authority.map_or(String::new(), |authority| {
            format!(
                "-CA {authority}.crt -CAkey {authority}.key -addext subjectAltName=IP:127.0.0.1 \
                 -addext basicConstraints=critical,CA:false"
            )
        });
        self.tool(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={} \
             {signed} -keyout {name}.key -out {name}.crt",
            name.replace('/', "-")
        ))
        .ok();
    }
}
