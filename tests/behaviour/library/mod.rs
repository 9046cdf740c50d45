//! Opening a store, the public API as a whole, metrics and the simulator.

mod api;
mod layers;
mod opening;
mod simulator;
mod status;
mod telemetry;
