//! The other ways to carry TCP, each with its program's defaults, and the distance that all can be given.

use std::{fs, net::SocketAddr, time::Duration};

use kbind_e2e::{Process, Result, Run, free_port, pki::Authority, scratch_dir};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{Path, backends::serving};

fn local() -> Result<SocketAddr> {
    Ok(([127, 0, 0, 1], free_port()?).into())
}

impl Path {
    fn local() -> Result<Self> {
        Ok(Self {
            iperf: local()?,
            postgres: local()?,
            echo: local()?,
        })
    }

    fn all(self) -> [SocketAddr; 3] {
        [self.iperf, self.postgres, self.echo]
    }
}

/// An address that leads to `target` with this round trip. TCP's own handshake is not delayed.
pub async fn far_from(target: SocketAddr, round_trip: Option<Duration>) -> Result<SocketAddr> {
    let Some(round_trip) = round_trip else {
        return Ok(target);
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let (Ok((near, _)), Ok(far)) =
            (listener.accept().await, TcpStream::connect(target).await)
        {
            let _ = (near.set_nodelay(true), far.set_nodelay(true));
            let (near, far) = (near.into_split(), far.into_split());
            tokio::spawn(delay(near.0, far.1, round_trip / 2));
            tokio::spawn(delay(far.0, near.1, round_trip / 2));
        }
    });
    Ok(address)
}

async fn delay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, by: Duration) -> Result<((), ())> {
    let (sender, mut under_way) = mpsc::channel(256);
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = from.read(&mut buffer).await? {
            sender
                .send((Instant::now() + by, buffer[..count].to_vec()))
                .await?;
        }
        Ok(())
    };
    let write = async move {
        while let Some((due, bytes)) = under_way.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write)
}

/// Two processes with TLS between them.
pub async fn haproxy(behind: Path, round_trip: Option<Duration>) -> Result<(Path, [Process; 2])> {
    let (dir, authority) = (scratch_dir("haproxy")?, Authority::new("haproxy")?);
    let (identity, front, middle) = (
        authority.server(&["127.0.0.1"])?,
        Path::local()?,
        Path::local()?,
    );
    fs::write(dir.join("ca.pem"), authority.pem())?;
    fs::write(dir.join("server.pem"), identity.certificate + &identity.key)?;
    let head = "global\n maxconn 1000\ndefaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n";
    let (mut near, mut far, at) = (vec![head.to_owned()], vec![head.to_owned()], dir.display());
    for ((front, middle), behind) in front.all().into_iter().zip(middle.all()).zip(behind.all()) {
        let (name, next) = (behind.port(), far_from(middle, round_trip).await?);
        near.push(format!("listen {name}\n bind {front}\n server far {next} ssl verify required ca-file {at}/ca.pem\n"));
        far.push(format!(
            "listen {name}\n bind {middle} ssl crt {at}/server.pem\n server backend {behind}\n"
        ));
    }
    let start = async |name: &str, config: &[String], path: Path| {
        fs::write(dir.join(name), config.concat())?;
        serving(
            &Run::new("haproxy").args(["-db", "-f"]).arg(dir.join(name)),
            path.echo,
        )
        .await
    };
    Ok((
        front,
        [
            start("far", &far, middle).await?,
            start("near", &near, front).await?,
        ],
    ))
}

/// An sshd of our own, and `ssh -L` to it.
pub async fn ssh(behind: Path, round_trip: Option<Duration>) -> Result<(Path, [Process; 2])> {
    let (dir, front, middle) = (scratch_dir("ssh")?, Path::local()?, local()?);
    let key = format!("{}/key", dir.display());
    Run::new("ssh-keygen")
        .args(["-q", "-t", "ed25519", "-N", "", "-f", &key])
        .ok()
        .await?;
    // Only an sshd that runs as root needs this, and only root can make it.
    let _ = fs::create_dir("/run/sshd");
    let options = [
        format!("ListenAddress={middle}"),
        format!("AuthorizedKeysFile={key}.pub"),
        "StrictModes=no".into(),
        "PasswordAuthentication=no".into(),
        "KbdInteractiveAuthentication=no".into(),
        "PidFile=none".into(),
    ];
    let sshd = Run::new("/usr/sbin/sshd").args(["-D", "-e", "-f", "/dev/null", "-h", &key]);
    let sshd = serving(&sshd.args(options.map(|it| format!("-o{it}"))), middle).await?;
    let port = far_from(middle, round_trip).await?.port().to_string();
    let forwards = front
        .all()
        .into_iter()
        .zip(behind.all())
        .map(|(front, behind)| format!("-L{front}:{behind}"));
    let client = Run::new("ssh").args([
        "-N",
        "-F",
        "/dev/null",
        "-i",
        &key,
        "-p",
        &port,
        "-oStrictHostKeyChecking=no",
        "-oUserKnownHostsFile=/dev/null",
    ]);
    Ok((
        front,
        [
            sshd,
            serving(&client.args(forwards).arg("127.0.0.1"), front.echo).await?,
        ],
    ))
}
