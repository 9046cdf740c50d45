//! The coordinators of a run: handles that share nothing but the object store and a network.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferryline_actors::{Store, StoreBuilder};
use ferryline_protocol::{CommitId, Error, ErrorCode, Result, Settings};
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, RngCore};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::call::Call;
use crate::history::{Effect, Told};
use crate::link::Link;
use crate::network::{Interface, Node, Ports};
use crate::rows;
use crate::store::intercept;
use crate::workload::Op;
use crate::world::{Stream, World};

pub struct Cluster {
    pub world: Arc<World>,
    site: Site,
    coordinators: Vec<Mutex<Arc<Process>>>,
    started: AtomicU64,
    ports: Arc<Ports>,
    /// Where backups go.
    backup: Arc<InMemory>,
    /// That place after each attempt, with the head of `main` that it reported if it succeeded.
    pub backups: Mutex<Vec<(InMemory, Option<CommitId>)>>,
    /// The first coordinator's slow object store.
    pub raw: Arc<OnceLock<Arc<dyn ObjectStore>>>,
}

/// A coordinator from its start to its crash. Its first caller opens the store.
#[derive(Default)]
struct Process {
    store: OnceCell<Store>,
    crashed: CancellationToken,
}

/// A handle for the checker, and the object store under it.
pub struct Inspector {
    pub handle: Store,
    pub objects: Arc<dyn ObjectStore>,
}

/// Where a run keeps its store.
enum Site {
    Memory(Arc<InMemory>),
    At(String),
}

impl Site {
    fn uri(&self) -> &str {
        match self {
            Self::Memory(_) => "memory://sim",
            Self::At(location) => location,
        }
    }

    fn builder(&self) -> StoreBuilder {
        match self {
            Self::Memory(memory) => Store::builder(self.uri()).object_store(memory.clone()),
            Self::At(location) => Store::builder(location),
        }
    }
}

impl Cluster {
    /// Creates a store, and opens every coordinator on it.
    pub async fn create(world: Arc<World>) -> Result<Self> {
        let fresh = |root: &str| {
            Site::At(format!(
                "{}/sim-{:016x}",
                root.trim_end_matches('/'),
                rand::random::<u64>()
            ))
        };
        let cluster = Self {
            site: world
                .options
                .location
                .as_deref()
                .map_or_else(|| Site::Memory(Arc::default()), fresh),
            coordinators: (0..world.options.coordinators)
                .map(|_| Mutex::default())
                .collect(),
            world,
            started: AtomicU64::new(0),
            ports: Arc::default(),
            backup: Arc::default(),
            backups: Mutex::default(),
            raw: Arc::default(),
        };
        for (number, process) in cluster.processes().iter().enumerate() {
            let builder = cluster.builder(number, process);
            let store = match number {
                0 => builder.create(rows::schema("")?).await?,
                _ => builder.open().await?,
            };
            process.store.set(store).map_err(Error::internal)?;
        }
        Ok(cluster)
    }

    fn processes(&self) -> Vec<Arc<Process>> {
        self.coordinators
            .iter()
            .map(|process| process.lock().clone())
            .collect()
    }

    fn builder(&self, coordinator: usize, process: &Process) -> StoreBuilder {
        let (world, raw) = (self.world.clone(), self.raw.clone());
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        let mut random = world.random(Stream::Link, number);
        let mut builder = self.builder_on_the_network(
            Node {
                coordinator,
                crashed: process.crashed.clone(),
            },
            number,
        );
        if world.options.virtual_time {
            builder = ferryline_actors::simulated(builder, random.next_u64());
        }
        let link = self.link(coordinator, process, random);
        builder
            .clock(move || world.clock_of(coordinator))
            .wrap(move |store| {
                let linked = intercept(store, Arc::new(link));
                raw.get_or_init(|| linked.clone());
                linked
            })
    }

    fn link(&self, coordinator: usize, process: &Process, random: SmallRng) -> Link {
        Link {
            world: self.world.clone(),
            coordinator,
            crashed: process.crashed.clone(),
            random: Mutex::new(random),
            is_to_backup: false,
        }
    }

    /// The place for backups fails as the store does.
    async fn back_up(&self, store: &Store, coordinator: usize, process: &Process) -> Told {
        let random = self
            .world
            .random(Stream::Link, self.started.fetch_add(1, Ordering::Relaxed));
        let link = Link {
            is_to_backup: true,
            ..self.link(coordinator, process, random)
        };
        let to = Store::builder("memory://backup")
            .object_store(intercept(self.backup.clone(), Arc::new(link)));
        match store.backup(to).await {
            Ok(copy) => Told::Done(copy.commit, Effect::default()),
            Err(error) if error.code() == ErrorCode::InDoubt => Told::InDoubt(Vec::new()),
            Err(error) => Told::Failed(error),
        }
    }

    /// Several coordinators listen, unless the settings say `off`. With varied settings, some do not.
    fn builder_on_the_network(&self, node: Node, number: u64) -> StoreBuilder {
        let (world, mut settings) = (self.world.clone(), self.world.settings.clone());
        let mut random = world.random(Stream::Network, number);
        let is_wanted = world.options.coordinators > 1
            && (settings.peers.listen.is_none() || settings.peers.listener().is_some());
        let listens = is_wanted && (!world.options.vary_settings || random.random_ratio(3, 4));
        (settings.peers.listen, settings.peers.advertise) =
            (listens.then(|| "simulated:0".to_owned()), None);
        let interface = Interface {
            world,
            ports: self.ports.clone(),
            node,
            random: Mutex::new(random),
        };
        ferryline_actors::on_network(self.site.builder().settings(settings), Arc::new(interface))
    }

    /// Makes a call at a coordinator, counted round the cluster.
    pub async fn call(&self, coordinator: usize, call: &Call) -> Told {
        let coordinator = coordinator % self.coordinators.len();
        let process = self.coordinators[coordinator].lock().clone();
        let calling = async {
            match process
                .store
                .get_or_try_init(|| self.builder(coordinator, &process).open())
                .await
            {
                Ok(store) if call.op == Op::Backup => {
                    Box::pin(self.back_up(store, coordinator, &process)).await
                }
                Ok(store) => call.make(store).await,
                Err(error) => Told::Failed(error),
            }
        };
        // Without faults, the writers are spared a lock that they would all share.
        let told = match self.world.options.faults {
            true => process
                .crashed
                .run_until_cancelled(calling)
                .await
                .unwrap_or(Told::InDoubt(Vec::new())),
            false => calling.await,
        };
        match (call.op, &told) {
            (Op::Backup, Told::Done(head, _)) => {
                self.backups.lock().push((self.backup.fork(), Some(*head)))
            }
            (Op::Backup, _) => self.backups.lock().push((self.backup.fork(), None)),
            (_, Told::Done(..)) if call.front.is_some() && call.as_request().is_some() => {
                self.world.coverage.reach("http", call.op)
            }
            _ => {}
        }
        told
    }

    pub fn crash(&self, coordinator: usize) {
        std::mem::take(&mut *self.coordinators[coordinator].lock())
            .crashed
            .cancel();
    }

    pub async fn restart(&self, coordinator: usize) {
        let leaving = std::mem::take(&mut *self.coordinators[coordinator].lock());
        if let Some(store) = leaving.store.get() {
            store.close().await.ok();
        }
    }

    pub fn uri(&self) -> &str {
        self.site.uri()
    }

    pub fn stores(&self) -> Vec<Store> {
        self.processes()
            .iter()
            .filter_map(|process| process.store.get().cloned())
            .collect()
    }

    /// A handle with no delay, no faults and none of the coordinators' caches.
    pub async fn inspect(&self) -> Result<Inspector> {
        self.inspector(&self.site).await
    }

    /// A store that has every commit of the run, though cleanup has removed them from the real one.
    /// With only the registry's first version, it knows of no cleanup.
    pub async fn archive(&self) -> Result<Option<Inspector>> {
        let (mut objects, memory) = (
            std::mem::take(&mut *self.world.archive.lock()),
            InMemory::new(),
        );
        let in_registry = |path: &object_store::path::Path| {
            path.as_ref().starts_with("_refs/") && path.extension() == Some("json")
        };
        // Its names count down.
        let Some(first) = objects.keys().rfind(|path| in_registry(path)).cloned() else {
            return Ok(None);
        };
        objects.retain(|path, _| !in_registry(path) || *path == first);
        for (path, body) in objects {
            memory.put(&path, body).await.map_err(Error::internal)?;
        }
        self.inspect_copy(memory).await.map(Some)
    }

    pub async fn inspect_copy(&self, copy: InMemory) -> Result<Inspector> {
        self.inspector(&Site::Memory(Arc::new(copy))).await
    }

    async fn inspector(&self, site: &Site) -> Result<Inspector> {
        let mut settings = Settings::default();
        (
            settings.max_result_bytes,
            settings.sql_timeout,
            settings.check_folds,
        ) = (usize::MAX >> 1, Duration::from_secs(3600), false);
        let objects = Arc::new(OnceLock::new());
        let kept = objects.clone();
        let mut builder = site
            .builder()
            .settings(settings)
            .wrap(move |store| kept.get_or_init(|| store).clone());
        if self.world.options.virtual_time {
            builder = ferryline_actors::simulated(builder, !self.world.options.seed);
        }
        // The addresses in the store are the simulation's, and it must not dial them on a real network.
        let unplugged = Interface {
            world: self.world.clone(),
            ports: Arc::default(),
            node: Node {
                coordinator: 0,
                crashed: CancellationToken::new(),
            },
            random: Mutex::new(self.world.random(Stream::Network, 0)),
        };
        let handle = ferryline_actors::on_network(builder, Arc::new(unplugged))
            .open()
            .await?;
        let objects = objects
            .get()
            .cloned()
            .ok_or_else(|| Error::internal("no store"))?;
        Ok(Inspector { handle, objects })
    }
}
