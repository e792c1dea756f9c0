//! Reading a rank's place from what its launcher has set.

use crate::Config;

/// The variables of rank and size, in the order they are believed: launchers nest, and the inner one counts.
const PLACES: [[&str; 2]; 4] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    // A batch script has a rank and a number of tasks too, but no step, and no other ranks.
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];
const DEFAULT_PORT: u16 = 29_500;

/// The names of the two variables that give the rank and the size.
pub(crate) fn place(get: &impl Fn(&str) -> Option<String>) -> [&'static str; 2] {
    let is_own = |names: &[&str; 2]| names == &PLACES[0] && names.iter().any(|name| get(name).is_some());
    let found =
        PLACES.into_iter().find(|names| is_own(names) || names.iter().all(|name| get(name).is_some()));
    found.unwrap_or(PLACES[0])
}

/// Fills in the meeting place as far as the launcher implies one.
pub(crate) fn complete(config: &mut Config, get: &impl Fn(&str) -> Option<String>) {
    let [rank_name, size_name] = place(get);
    let slurm_host =
        || get("SLURM_STEP_NODELIST").or_else(|| get("SLURM_JOB_NODELIST")).map(|list| first_host(&list));
    let alone = |local_size: &str| (get(local_size) == get(size_name)).then(|| "127.0.0.1".to_owned());
    let (host, job) = match rank_name {
        "RANK" => {
            config.master_is_store =
                get("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|it| it.eq_ignore_ascii_case("true"));
            return;
        }
        "OMPI_COMM_WORLD_RANK" => (alone("OMPI_COMM_WORLD_LOCAL_SIZE"), get("PMIX_NAMESPACE")),
        "PMI_RANK" if get("SLURM_STEP_NUM_TASKS").is_none() || get("MPI_LOCALNRANKS").is_some() => {
            (alone("MPI_LOCALNRANKS"), None)
        }
        _ => (
            slurm_host(),
            get("SLURM_JOB_ID").zip(get("SLURM_STEP_ID")).map(|(job, step)| format!("{job}.{step}")),
        ),
    };
    // Jobs that share a host must not share a port. These lie below the ephemeral ones.
    let port =
        job.as_ref().map_or(DEFAULT_PORT, |job| 20_000 + (crc32fast::hash(job.as_bytes()) % 9000) as u16);
    config.master_addr = config.master_addr.take().or(host);
    config.master_port.get_or_insert(port);
    config.job = config.job.take().or(job);
}

/// The first name of a Slurm host list such as `rack[1-2]-node[01-04,07],login`.
fn first_host(list: &str) -> String {
    let (mut name, mut in_brackets, mut skipping) = (String::new(), false, false);
    for character in list.chars() {
        match character {
            '[' | ']' => (in_brackets, skipping) = (character == '[', false),
            ',' | '-' if in_brackets => skipping = true,
            ',' => break,
            _ => name.extend((!skipping).then_some(character)),
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> Config {
        let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
        Config::from_variables(|name| pairs().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned()))
            .unwrap()
    }

    const SRUN: &str = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=8 SLURM_STEP_NODELIST=gpu-a[07-09,11],x SLURM_JOB_ID=5 SLURM_STEP_ID=0";

    #[test]
    fn srun_needs_no_settings_and_each_step_has_its_own_port() {
        let config = read(SRUN);
        assert_eq!(
            (config.rank, config.world_size, config.master_addr.as_deref()),
            (Some(3), Some(8), Some("gpu-a07"))
        );
        assert_ne!(config.master_port, read(&format!("SLURM_STEP_ID=1 {SRUN}")).master_port);
        assert_eq!(read(&format!("PMI_RANK=3 PMI_SIZE=8 {SRUN}")).master_addr.as_deref(), Some("gpu-a07"));
        assert_eq!(read(&format!("MASTER_ADDR=other {SRUN}")).master_addr.as_deref(), Some("other"));
        assert_eq!(["a,b", "r[1-2]-n[03,05]"].map(first_host), ["a", "r1-n03"]);
    }

    #[test]
    fn a_batch_script_is_no_rank() {
        assert_eq!(read("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=5").rank, None);
    }

    #[test]
    fn the_inner_launcher_gives_both_rank_and_size() {
        let mpirun = read(&format!(
            "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=1 {SRUN}"
        ));
        assert_eq!((mpirun.rank, mpirun.world_size, mpirun.master_addr), (Some(1), Some(2), None));
        let torchrun = read(&format!("RANK=0 WORLD_SIZE=4 TORCHELASTIC_USE_AGENT_STORE=True {SRUN}"));
        assert_eq!((torchrun.world_size, torchrun.master_is_store), (Some(4), true));
        assert_eq!(read(&format!("RANK=0 {SRUN}")).world_size, None);
        assert_eq!(read("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2").master_addr.as_deref(), Some("127.0.0.1"));
    }
}
