//! An MCP server on standard input and output, whose tools only read.

mod answers;
mod arguments;
mod reply;

use std::sync::Arc;

use gpuwhy_store::Reader;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, Implementation, ServerCapabilities, ServerConfig};
use rmcp::service::ServerInitializeError;
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use serde_json::Value;
use tokio::sync::Mutex;

use self::arguments::{Memory, OneIncident, Scope, Sql};

/// What the tools look at. Each may block.
pub trait Subject: Send + Sync + 'static {
    /// The history as it is now.
    fn history(&self) -> anyhow::Result<Reader>;
    /// The report of `gpuwhy check --json`.
    fn check(&self) -> anyhow::Result<Value>;
}

#[derive(Clone)]
struct Server {
    subject: Arc<dyn Subject>,
    /// One call at a time, since this runs beside the jobs.
    turn: Arc<Mutex<()>>,
}

/// Until standard input ends.
pub async fn serve(subject: impl Subject) -> anyhow::Result<()> {
    let server = Server {
        subject: Arc::new(subject),
        turn: Arc::default(),
    };
    match server.serve(rmcp::transport::stdio()).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        running => drop(running?.waiting().await?),
    }
    Ok(())
}

impl Server {
    async fn answer(
        &self,
        work: impl FnOnce(&dyn Subject) -> anyhow::Result<Value> + Send + 'static,
    ) -> CallToolResult {
        let (turn, subject) = (self.turn.clone().lock_owned().await, self.subject.clone());
        let outcome = tokio::task::spawn_blocking(move || (work(&*subject), turn).0).await;
        reply::of(outcome.unwrap_or_else(|error| Err(error.into())))
    }
}

#[tool_router]
impl Server {
    /// Incidents of GPU jobs, ranked by time lost, and then the latest that lost none, such as crashes. Each has
    /// its symptom, cause, culprit, summary and advice. Start here.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn list_incidents(&self, Parameters(scope): Parameters<Scope>) -> CallToolResult {
        self.answer(move |it| answers::incidents(&it.history()?, &scope))
            .await
    }

    /// One incident in full: the links from the job's thread to the cause, with their stacks, innermost frame first.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn get_incident(&self, Parameters(which): Parameters<OneIncident>) -> CallToolResult {
        self.answer(move |it| answers::incident(&it.history()?, &which.incident))
            .await
    }

    /// Calls, errors and latency of each CUDA function in each process, the most time first. A runtime call is also
    /// a driver call, so do not add the two APIs. Where coverage is below 1, calls were sampled.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn call_statistics(&self, Parameters(scope): Parameters<Scope>) -> CallToolResult {
        self.answer(move |it| answers::calls(&it.history()?, &scope))
            .await
    }

    /// The stacks that held most GPU memory at each process's peak, or that allocated most.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn memory_by_stack(&self, Parameters(which): Parameters<Memory>) -> CallToolResult {
        self.answer(move |it| answers::memory(&it.history()?, &which))
            .await
    }

    /// CUDA graphs: how often each process captured, instantiated and launched them, and the latest captures,
    /// instantiations and failures. Captures that go on after warm-up mean that graphs are being rebuilt.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn graph_lifecycle(&self, Parameters(scope): Parameters<Scope>) -> CallToolResult {
        self.answer(move |it| answers::graphs(&it.history()?, &scope))
            .await
    }

    /// Whether this host and its CUDA processes can be traced, and how to fix what cannot. It runs with this
    /// server's privileges, which may be fewer than the daemon's.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn check_host(&self) -> CallToolResult {
        self.answer(|it| it.check()).await
    }

    /// One SQLite SELECT on the history. It has chains, incidents, links, frames, job_health, cuda_calls, cuda_call,
    /// gpu_memory, gpu, profile_samples and records; `PRAGMA table_info(NAME)` gives the columns. Times are RFC 3339 text
    /// in UTC: compare them with strftime('%FT%T', 'now', '-1 hour'), not with datetime().
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn query(&self, Parameters(sql): Parameters<Sql>) -> CallToolResult {
        self.answer(move |it| answers::query(it.history()?, &sql))
            .await
    }
}

#[tool_handler]
impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("gpuwhy", env!("CARGO_PKG_VERSION")))
            .with_instructions(format!(
                "Tells why GPU jobs on this host were slow, stuck or out of memory. Start with list_incidents. {}",
                reply::NOTICE
            ))
    }
}
