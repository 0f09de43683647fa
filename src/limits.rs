//! How much a bundle or a catalog may ask of davit.

const BUNDLE_MIB: u64 = 128;
const OBJECTS: usize = 10_000;
const YAML_DEPTH: u16 = 200;
const YAML_ALIAS_NODES: usize = 250_000;
const RENDER_SECONDS: u64 = 60;
const CATALOG_MIB: u64 = 2048;

/// Parsing recurses, so the depth flag has a ceiling that the stack is known to hold.
const DEEPEST: i64 = 500;

/// Limits on one bundle. A refusal names the flag that raises the limit.
#[derive(clap::Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// Largest unpacked bundle, in MiB
    #[arg(long, value_name = "MIB", default_value_t = BUNDLE_MIB, value_parser = clap::value_parser!(u64).range(1..=65_536))]
    pub max_bundle_mib: u64,
    /// Most objects in a bundle
    #[arg(long, value_name = "COUNT", default_value_t = OBJECTS)]
    pub max_objects: usize,
    /// Deepest nesting of YAML or JSON
    #[arg(long, value_name = "LEVELS", default_value_t = YAML_DEPTH, value_parser = clap::value_parser!(u16).range(1..=DEEPEST))]
    pub max_yaml_depth: u16,
    /// Most values that the YAML aliases of a bundle may expand to
    #[arg(long, value_name = "COUNT", default_value_t = YAML_ALIAS_NODES)]
    pub max_yaml_alias_nodes: usize,
    /// Longest run of Helm or Kustomize, in seconds
    #[arg(long, value_name = "SECONDS", default_value_t = RENDER_SECONDS, value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub max_render_seconds: u64,
}

impl Limits {
    pub fn bundle_bytes(&self) -> u64 {
        self.max_bundle_mib << 20
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_bundle_mib: BUNDLE_MIB,
            max_objects: OBJECTS,
            max_yaml_depth: YAML_DEPTH,
            max_yaml_alias_nodes: YAML_ALIAS_NODES,
            max_render_seconds: RENDER_SECONDS,
        }
    }
}

/// Limits on one catalog.
#[derive(clap::Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Limits")]
pub struct CatalogLimits {
    /// Largest unpacked catalog image, in MiB
    #[arg(long, value_name = "MIB", default_value_t = CATALOG_MIB, value_parser = clap::value_parser!(u64).range(1..=65_536))]
    pub max_catalog_mib: u64,
}

impl CatalogLimits {
    pub fn bytes(self) -> u64 {
        self.max_catalog_mib << 20
    }

    /// For what is kept of it in memory.
    pub fn graph_bytes(self) -> u64 {
        self.bytes() / 8
    }
}

impl Default for CatalogLimits {
    fn default() -> Self {
        Self { max_catalog_mib: CATALOG_MIB }
    }
}
