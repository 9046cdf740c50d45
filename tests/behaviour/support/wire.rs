//! Just enough HTTP/1.1 for a mock or a proxy, on plain threads, with control of every byte.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

/// A request whose head has arrived. Its connection serves no other.
pub struct Exchange {
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// By lowercase name.
    headers: Vec<(String, String)>,
    client: BufReader<TcpStream>,
    body: Option<Vec<u8>>,
    /// Bytes a second, in both directions.
    pub pace: Option<usize>,
}

/// Answers on a loopback port for as long as the process lives. Returns the URL.
pub fn listen(answer: impl Fn(Exchange) -> io::Result<()> + Send + Sync + 'static) -> String {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let answer = answer.clone();
            // A client may leave at any time.
            std::thread::spawn(move || Exchange::read(client).and_then(&*answer).ok());
        }
    });
    url
}

pub fn response(status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Vec<u8> {
    let mut head = format!("HTTP/1.1 {status} \r\nconnection: close\r\n");
    for (name, value) in headers {
        head += &format!("{name}: {value}\r\n");
    }
    head += &format!("content-length: {}\r\n\r\n", body.as_ref().len());
    [head.as_bytes(), body.as_ref()].concat()
}

/// An error as S3 and GCS write it.
pub fn refusal(status: u16, code: &str) -> Vec<u8> {
    let document = format!("<Error><Code>{code}</Code><Message>No.</Message></Error>");
    response(status, &[], document)
}

impl Exchange {
    fn read(client: TcpStream) -> io::Result<Self> {
        client.set_nodelay(true)?;
        let mut client = BufReader::new(client);
        let lines = client.by_ref().lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let (first, headers) = head.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut words = first.split(' ').map(str::to_owned);
        let headers = headers.iter().filter_map(|line| line.split_once(": "));
        Ok(Self {
            method: words.next().unwrap_or_default(),
            target: words.next().unwrap_or_default(),
            headers: headers
                .map(|(name, value)| (name.to_lowercase(), value.into()))
                .collect(),
            client,
            body: None,
            pace: None,
        })
    }

    pub fn header(&self, wanted: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(name, _)| name == wanted);
        found.map(|(_, value)| &**value)
    }

    pub fn is_create(&self) -> bool {
        let conditions = ["if-none-match", "x-goog-if-generation-match"];
        self.method == "PUT" && conditions.iter().any(|name| self.header(name).is_some())
    }

    pub fn is_commit(&self) -> bool {
        self.is_create() && self.target.contains("manifest")
    }

    pub fn body(&mut self) -> io::Result<&[u8]> {
        if self.body.is_none() {
            let length = self
                .header("content-length")
                .map_or(0, |n| n.parse().unwrap());
            let mut body = vec![0; length];
            for piece in body.chunks_mut(self.step()) {
                self.client.read_exact(piece)?;
                self.pause(piece.len());
            }
            self.body = Some(body);
        }
        Ok(self.body.get_or_insert_default())
    }

    /// Passes the request on, and returns the whole response.
    pub fn forward(&mut self, upstream: &str) -> io::Result<Vec<u8>> {
        let mut head = format!(
            "{} {} HTTP/1.1\r\nconnection: close\r\n",
            self.method, self.target
        );
        for (name, value) in &self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        let request = [head.as_bytes(), b"\r\n", self.body()?].concat();
        let address = upstream.trim_start_matches("http://").split('/').next();
        let (mut server, mut response) = (TcpStream::connect(address.unwrap())?, Vec::new());
        server.write_all(&request)?;
        server.read_to_end(&mut response).map(|_| response)
    }

    pub fn send(&mut self, response: &[u8]) -> io::Result<()> {
        self.body()?;
        for piece in response.chunks(self.step()) {
            self.client.get_mut().write_all(piece)?;
            self.pause(piece.len());
        }
        Ok(())
    }

    /// Says nothing more until the client gives up.
    pub fn hang(mut self) -> io::Result<()> {
        io::copy(&mut self.client, &mut io::sink()).map(drop)
    }

    fn step(&self) -> usize {
        self.pace.map_or(usize::MAX, |bytes| bytes / 20)
    }

    fn pause(&self, bytes: usize) {
        if let Some(pace) = self.pace {
            std::thread::sleep(Duration::from_secs_f64(bytes as f64 / pace as f64));
        }
    }
}
