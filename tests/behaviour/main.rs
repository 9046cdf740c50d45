//! Ferryline's behaviour, through its public API and its command. One binary, since each links Lance.

#![recursion_limit = "256"]

mod support;

mod branches;
mod cli;
mod clouds;
mod durability;
mod files;
mod format_1;
mod format_2;
mod history;
mod http;
mod library;
mod maintenance;
mod manual;
mod reads;
mod replicas;
mod schema;
mod search;
mod sql;
mod tails;
mod types;
mod writes;
