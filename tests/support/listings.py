"""A small listing of each kind that `rackfit import` reads."""

import json

import yaml

KUBERNETES = """
apiVersion: v1
kind: Node
metadata: {name: n, labels: {nvidia.com/gpu.product: Tesla-T4, nvidia.com/gpu.memory: 15360}}
spec: {taints: [{key: team, effect: NoSchedule}]}
status:
  allocatable: {cpu: 8, memory: 1.5Gi, nvidia.com/gpu: 2, example.com/fpga: 2}
  conditions: [{type: Ready, status: "True"}]
---
kind: Pod
metadata: {name: p}
spec:
  nodeName: n
  containers: [{resources: {limits: {cpu: 3, nvidia.com/gpu: 1, example.com/fpga: 1}}}]
  initContainers: [{restartPolicy: Always, resources: {requests: {cpu: 500m}}}]
"""
SCONTROL = (
    "NodeName=n CPUAlloc=2 CPUTot=8 Gres=gpu:a100:2(S:0,1),gpu:t4:2,shard:8 RealMemory=1000 "
    "State=MIXED+POWERED_DOWN AllocTRES=cpu=2,gres/gpu=1,gres/gpu:a100=1 %s Reason=was State=DOWN\n"
)
SLURM_CONF = """\
ClusterName=site
#NodeName=retired CPUs=4
NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 \\
   RealMemory=64000 Feature=ib  # A comment.
NodeName=h100-[09-10] NodeAddr=10.0.0.[9-10] Gres=gpu:h100:4,scratch:3T CoreSpecCount=2
nodename=default gres=gpu:t4
NodeName=a,b Procs = 16 Features="fat,x" CoreSpecCount=1 MemSpecLimit=1000 Weight=3
NodeName=r[1-2] Gres="" CpuSpecList=0,1,4
NodeName=d State=DRAIN Reason="bad fan=1" Boards=2 SocketsPerBoard=2
DownNodes=r2 Reason=x
NodeSet=fat Feature=fat Nodes=d
PartitionName=DEFAULT Nodes=ALL
PartitionName=all Default=YES
PartitionName=big Nodes=fat,h100-[09]
PartitionName=none Nodes=""
"""
TOPOLOGY_CONF = """\
SwitchName=s0 Nodes=n[1-2] LinkSpeed=400  # A comment.
switchname=s1 nodes=n3,n4
SwitchName=s2 Nodes=n[5-6],gone
SwitchName=spine-a Switches=s[0-1]
SwitchName=spine-b Switches=s[0-1]
SwitchName=top Switches=spine-a,spine-b,s2
"""
MIG_CARDS = """\
index, uuid, name, memory.total [MiB], mig.mode.current
0, GPU-0, NVIDIA A100-SXM4-80GB, [Insufficient Permissions], Enabled
1, GPU-1, NVIDIA A100-SXM4-80GB, 81920 MiB, Disabled
GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-0)
  MIG 3g.40gb     Device  0: (UUID: MIG-a)
  MIG 1g.10gb     Device  1: (UUID: MIG-b)
  MIG 1g.10gb     Device  2: (UUID: MIG-c)
GPU 1: NVIDIA A100-SXM4-80GB (UUID: GPU-1)
"""
HAMI = """
kind: Node
metadata:
  name: n
  annotations:
    hami.io/node-nvidia-register: "GPU-a,10,16000,100,NVIDIA-Tesla T4,0,true:\\
      GPU-b,10,16000,100,NVIDIA-Tesla T4,0,true:"
status:
  allocatable: {cpu: 8, memory: 1Gi, nvidia.com/gpu: 20}
---
kind: Pod
metadata:
  name: p
  annotations: {hami.io/vgpu-devices-allocated: "GPU-a,NVIDIA,4000,10:;GPU-a,NVIDIA,1000,30:;"}
spec:
  nodeName: n
  containers: [{resources: {limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 4000}}}]
"""
SACCTMGR = """\
Name|Preempt|GrpTRES|MaxWall|Flags|MaxJobsPA
high|low|cpu=8,mem=1.50T,gres/gpu:A100=2,license/x=1|1-00:00:30|DenyOnLimit|5
low||cpu=0|||
"""
OPENB_TASKS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time
a,1,2,1,460,T4|P100,5,90
b,1,2,8,1000,,7,
"""
_PAIR = {"quantity": {"allocatable": {"string": "2"}, "allocated": {"string": "1"}}}
_AKASH_GPU = {**_PAIR, "info": [{"vendor": "nvidia", "name": "t4", "memory_size": "16Gi"}] * 2}
ALL = (
    KUBERNETES,
    "\n".join(map(json.dumps, yaml.safe_load_all(KUBERNETES))),
    json.dumps(
        {"nodes": [{"name": "n", "resources": {"cpu": _PAIR, "memory": _PAIR, "gpu": _AKASH_GPU}}]}
    ),
    SCONTROL % "GresUsed=gpu:a100:1(IDX:0),gpu:t4:0(IDX:N/A)",
    SLURM_CONF,
    HAMI,
    SACCTMGR,
    OPENB_TASKS,
    "sn,cpu_milli,memory_mib,gpu,model\nn,64000,262144,2,P100\n",
    "index, name, memory.total [MiB], memory.used [MiB]\n0, Tesla T4, 15360 MiB, 10 MiB\n",
)
