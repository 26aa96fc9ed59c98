"""The parts of `heturun`: the cluster's description, the supervisor, an agent for each host, and MPI's start-up."""
