//! A place for one store, which any number of independent handles can open.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ferryline::object_store::ObjectStore;
use ferryline::object_store::memory::InMemory;
use ferryline::sim::store::intercept;
use ferryline::{Branch, Schema, Settings, Store, StoreBuilder};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::fake_gcs::FAKE_GCS;
use super::wire::{self, Exchange};
use super::{GRAPH, Tap, Timeline, optional};

const RESERVE: &str = ".reserve";

#[derive(Clone)]
pub struct Site {
    pub uri: String,
    pub memory: Option<Arc<InMemory>>,
    /// A cloud's variables: first a loopback endpoint, and then dummy credentials.
    pub variables: Vec<(&'static str, String)>,
    pub settings: Settings,
    pub time: Arc<Timeline>,
    kept_open: Arc<Mutex<Vec<Store>>>,
    scratch: Arc<TempDir>,
}

/// One handle, as one process would hold it, with a tap on its requests.
pub struct Handle {
    pub store: Store,
    pub main: Branch,
    pub tap: Arc<Tap>,
}

impl Handle {
    /// The same store and tap, with another branch in the place of `main`.
    pub fn on(&self, branch: &str) -> Self {
        Self {
            main: self.store.branch(branch),
            store: self.store.clone(),
            tap: self.tap.clone(),
        }
    }

    /// Creates a branch at this one's head.
    pub async fn fork(&self, branch: &str) -> Self {
        let created = self.store.create_branch(branch, self.main.name());
        created.await.unwrap();
        self.on(branch)
    }
}

/// Turns off the requests that go by the clock or by the build, for a test that counts the rest.
pub fn countable(settings: &mut Settings) {
    settings.check_folds = false;
    settings.turn_look_interval = Duration::from_secs(3600);
}

/// Gives each commit's rows a data file, as those of a large commit get, for a test that needs files.
pub fn a_file_a_commit(settings: &mut Settings) {
    settings.max_carried_bytes = 0;
}

impl Site {
    pub fn folder() -> Self {
        let scratch = Arc::new(TempDir::new().unwrap());
        // A twin would slip past the gate that holds its request.
        let mut settings = Settings::default();
        settings.hedge = false;
        // However slow a test is, its checkpoints come where it puts them.
        settings.checkpoint_delay = Duration::from_secs(3600);
        Self {
            uri: scratch.path().join("store").display().to_string(),
            memory: None,
            variables: Vec::new(),
            settings,
            time: Arc::default(),
            kept_open: Arc::default(),
            scratch,
        }
    }

    /// A store in a folder, which starts as a copy of another.
    pub fn copy_of(folder: &str) -> Self {
        let site = Self::folder();
        copy(folder.as_ref(), site.uri.as_ref());
        site
    }

    pub fn memory() -> Self {
        Self {
            uri: "memory://test".to_owned(),
            memory: Some(Arc::default()),
            ..Self::folder()
        }
    }

    pub fn s3() -> Option<Self> {
        let endpoint = optional("FERRYLINE_TEST_S3", "an S3 server")?;
        assert!(endpoint.starts_with("http://127.0.0.1:"), "use loopback");
        Some(Self {
            uri: format!("s3://ferryline-test/{:x}", rand::random::<u64>()),
            variables: vec![
                ("AWS_ENDPOINT", endpoint),
                ("AWS_ACCESS_KEY_ID", "ferryline".to_owned()),
                ("AWS_SECRET_ACCESS_KEY", "not-a-secret".to_owned()),
                ("AWS_REGION", "us-east-1".to_owned()),
            ],
            ..Self::folder()
        })
    }

    pub fn azure() -> Option<Self> {
        let endpoint = optional("FERRYLINE_TEST_AZURE", "Azurite")?;
        assert!(endpoint.starts_with("http://127.0.0.1:"), "use loopback");
        Some(Self {
            uri: format!("az://ferryline-test/{:x}", rand::random::<u64>()),
            variables: vec![
                ("AZURE_STORAGE_ENDPOINT", endpoint),
                ("AZURE_STORAGE_ACCOUNT_NAME", "ferryline".to_owned()),
                ("AZURE_STORAGE_ACCOUNT_KEY", "bm90LWEtc2VjcmV0".to_owned()),
            ],
            ..Self::folder()
        })
    }

    pub fn gcs() -> Self {
        let account = serde_json::json!({
            "gcs_base_url": *FAKE_GCS, "disable_oauth": true,
            "client_email": "", "private_key": "", "private_key_id": "",
        });
        Self {
            uri: format!("gs://ferryline-test/{:x}", rand::random::<u64>()),
            variables: vec![
                ("GOOGLE_BASE_URL", FAKE_GCS.clone()),
                ("GOOGLE_SERVICE_ACCOUNT_KEY", account.to_string()),
            ],
            ..Self::folder()
        }
    }

    /// The same store, with hedging on, behind a proxy. That gets each request and the server's URL.
    pub fn behind(
        &self,
        proxy: impl Fn(Exchange, &str) -> std::io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let mut site = self.clone().with(|settings| settings.hedge = true);
        let upstream = site.variables[0].1.clone();
        let path = upstream
            .splitn(4, '/')
            .nth(3)
            .map(|path| format!("/{path}"));
        let url = wire::listen(move |exchange| proxy(exchange, &upstream));
        site.variables[0].1 = url + &path.unwrap_or_default();
        site
    }

    /// An empty site of the same kind.
    pub fn another(&self) -> Self {
        Self {
            uri: format!("{}-{:x}", self.uri, rand::random::<u64>()),
            memory: self.memory.as_ref().map(|_| Arc::default()),
            ..self.clone()
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// A path outside the store.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Writes a file outside the store, and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.scratch(name), content).unwrap();
        self.scratch(name).display().to_string()
    }

    pub fn builder(&self) -> StoreBuilder {
        let time = self.time.clone();
        let mut builder = Store::builder(&self.uri)
            .settings(self.settings.clone())
            .clock(move || time.shows(SystemTime::now()));
        for (name, value) in &self.variables {
            builder = builder.storage_option(*name, value);
        }
        match &self.memory {
            Some(memory) => builder.object_store(memory.clone()),
            None => builder,
        }
    }

    /// Creates a store of the [`GRAPH`] schema.
    pub async fn create(&self) -> Handle {
        self.create_with(GRAPH).await
    }

    pub async fn create_with(&self, schema: &str) -> Handle {
        let schema = Schema::from_toml(schema).unwrap();
        self.builder().create(schema).await.unwrap();
        self.open().await
    }

    /// A handle that shares nothing with any other.
    pub async fn open(&self) -> Handle {
        let tap = Arc::new(Tap::new(self.time.clone()));
        let interceptor = tap.clone();
        let builder = self.builder().wrap(|store| intercept(store, interceptor));
        let store = builder.open().await.unwrap();
        let main = store.branch("main");
        Handle { store, main, tap }
    }

    /// The object store under it, rooted at the store.
    pub async fn raw(&self) -> Arc<dyn ObjectStore> {
        let (sender, raw) = std::sync::mpsc::channel();
        let keep =
            move |store: Arc<dyn ObjectStore>| sender.send(store.clone()).map(|()| store).unwrap();
        // S3's connections live on the handle's threads.
        let store = self.builder().wrap(keep).open().await.unwrap();
        self.kept_open.lock().push(store);
        raw.recv().unwrap()
    }

    /// Each object under a folder of the store, with its size.
    pub async fn objects(&self, folder: &str) -> BTreeMap<String, u64> {
        let listing = self.raw().await.list(Some(&folder.into()));
        listing
            .try_filter(|object| std::future::ready(object.location.as_ref() != RESERVE))
            .map_ok(|object| (object.location.to_string(), object.size))
            .try_collect()
            .await
            .unwrap()
    }

    /// Every file of a store in a folder but its reserve, sorted.
    pub fn files(&self) -> Vec<PathBuf> {
        let (mut files, mut folders) = (Vec::new(), vec![PathBuf::from(&self.uri)]);
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).unwrap() {
                let path = entry.unwrap().path();
                if path.is_dir() {
                    &mut folders
                } else {
                    &mut files
                }
                .push(path);
            }
        }
        files.retain(|file| !file.ends_with(RESERVE));
        files.sort();
        files
    }
}

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}
