qos:
  normal:
    MaxWall: 1-00:00:00
  research:
    Description: long training runs
    Priority: 10
    GrpTRES: cpu=512,gres/gpu:a100=8
    MaxTRESPerUser: {gres/gpu: 4, mem: 512G}
    MaxWall: 7-00:00:00
  debug:
    Priority: 100
    Flags: [DenyOnLimit]
    MaxJobsPerUser: 2
    MaxWall: 30:00
