//! Reading a rank's number and its master from what its launcher has set.

/// The variables of rank and size, in the order they are believed: launchers nest, and the inner one counts.
const RANK_VARIABLES: [[&str; 2]; 4] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    // A batch script has a rank and a number of tasks too, but no step, and no other ranks.
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];
const DEFAULT_PORT: u16 = 29_500;

/// The names of the two variables that give the rank and the size.
pub(crate) fn rank_variables(get: &impl Fn(&str) -> Option<String>) -> [&'static str; 2] {
    let own @ [rank, size] = RANK_VARIABLES[0];
    if get(rank).is_some() {
        return own;
    }
    // A batch script often exports the size, and leaves the rank to its launcher.
    let agrees = |theirs: String| get(size).is_none_or(|ours| ours.trim() == theirs.trim());
    let innermost = RANK_VARIABLES.into_iter().find(|names| names.iter().all(|name| get(name).is_some()));
    innermost.filter(|[_, size]| get(size).is_some_and(agrees)).unwrap_or(own)
}

/// What a launcher implies about where the ranks meet.
#[derive(Default)]
pub(crate) struct Master {
    pub host: Option<String>,
    pub job: Option<String>,
    /// It is torchrun's store that listens there.
    pub is_store: bool,
    /// The launcher gives no port, so one may be made up.
    needs_port: bool,
}

pub(crate) fn master(get: &impl Fn(&str) -> Option<String>) -> Master {
    let [rank_name, size_name] = rank_variables(get);
    let slurm_host =
        || get("SLURM_STEP_NODELIST").or_else(|| get("SLURM_JOB_NODELIST")).map(|list| first_host(&list));
    // Inside a Slurm job, MPI's launchers fill its hosts in order.
    let mpi_host = |local_size: &str| {
        if get(local_size) == get(size_name) {
            return Some("127.0.0.1".to_owned());
        }
        get("SLURM_JOB_NODELIST").map(|list| first_host(&list))
    };
    let (host, job) = match rank_name {
        "RANK" => {
            let is_store =
                get("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|it| it.eq_ignore_ascii_case("true"));
            return Master { is_store, ..Master::default() };
        }
        "OMPI_COMM_WORLD_RANK" => (mpi_host("OMPI_COMM_WORLD_LOCAL_SIZE"), get("PMIX_NAMESPACE")),
        "PMI_RANK" if get("SLURM_STEP_NUM_TASKS").is_none() || get("MPI_LOCALNRANKS").is_some() => {
            (mpi_host("MPI_LOCALNRANKS"), get("SLURM_JOB_ID"))
        }
        _ => (
            slurm_host(),
            get("SLURM_JOB_ID").zip(get("SLURM_STEP_ID")).map(|(job, step)| format!("{job}.{step}")),
        ),
    };
    Master { host, job, is_store: false, needs_port: true }
}

impl Master {
    /// Jobs that share a host must not share a port. These lie below the ephemeral ones.
    pub fn port(&self) -> Option<u16> {
        let of_job = |job: &String| 20_000 + (crc32fast::hash(job.as_bytes()) % 9000) as u16;
        self.needs_port.then(|| self.job.as_ref().map_or(DEFAULT_PORT, of_job))
    }
}

/// The first name of a Slurm host list such as `rack[1-2]-node[01-04,07],login`.
fn first_host(list: &str) -> String {
    let (mut name, mut in_brackets, mut skipping) = (String::new(), false, false);
    for character in list.chars() {
        match character {
            '[' | ']' => (in_brackets, skipping) = (character == '[', false),
            ',' | '-' if in_brackets => skipping = true,
            ',' => break,
            _ if skipping => {}
            _ => name.push(character),
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_host_of_a_list_is_found() {
        assert_eq!(["a,b", "r[1-2]-n[03,05]"].map(first_host), ["a", "r1-n03"]);
    }
}
