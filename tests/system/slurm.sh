#!/usr/bin/env bash
# slurm.sh FOLDER COMMAND...: run a command beside a one-node Slurm, whose files go in FOLDER.
# Start it in new network, process, mount and host-name namespaces: the daemons then see only loopback, and end with it.
set -euo pipefail
[ $$ = 1 ] || { echo "run it under unshare, as test_slurm.py does" >&2; exit 2; }
state=$1
shift
mkdir -p "$state"
mount --bind "$state" /etc/slurm  # SLURM_CONF would not do: Snakemake hides it from srun

hostname node
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with only 127.0.0.1, the resolver finds no IPv4 at all

cat > /etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=node(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
JobCompType=jobcomp/filetxt
JobCompLoc=$state/jobs.txt
MailProg=/bin/true
MessageTimeout=60
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=node Default=YES State=UP
CONF
cp /etc/hosts "$state/hosts"
echo "127.0.0.1 node" >> "$state/hosts"
mount --bind "$state/hosts" /etc/hosts

mungekey --create --keyfile="$state/munge.key"
munged --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munge.pid" --log-file="$state/munge.log" --seed-file="$state/munge.seed"
slurmctld
slurmd
for _ in $(seq 120); do
  [ "$(sinfo --noheader --format=%t)" = idle ] && break
  sleep 0.5
done
"$@"
