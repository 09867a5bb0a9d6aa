# A CPU head and autoscaling spot GPU workers on AWS, sharing a workspace on S3. See docs/clusters.md.
# Fill in the two REPLACE values. Then, from the root of this repository:
#
#   rm -rf build dist && pip wheel --no-deps --wheel-dir dist .
#   ray up cluster.yaml --disable-usage-stats
#   ray exec cluster.yaml 'capsweep run SWEEP --address auto --workspace s3://BUCKET/workspace'
cluster_name: capsweep
auth_mode: token # `ray up` ships ~/.ray/auth_token to every node
max_workers: 8
upscaling_speed: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false # a stopped node would keep its disk, and its bill

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # It drives the sweep and prepares the data. With no CPUs to offer, it gets no trial.
    resources: {CPU: 0}
    node_config: &node
      InstanceType: m7i.2xlarge
      # The Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) of your region.
      # Ray's default image is too old for torch.
      ImageId: ami-REPLACE
      # A group that admits its own members, and SSH from your address.
      # Without one, Ray makes a group that admits SSH from anywhere.
      SecurityGroupIds: [sg-REPLACE]
      # May use the bucket, manage EC2 instances and pass the workers' role.
      IamInstanceProfile: {Name: capsweep-head}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: # each node caches the prepared features
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *node
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: capsweep-worker} # may use the bucket, and nothing else

# Every node installs the same wheel. Mounting the checkout would make Ray hash its virtual environment.
file_mounts:
  ~/capsweep/dist: ./dist
  ~/capsweep/constraints.txt: ./constraints.txt

# These replace Ray's defaults, which install a nightly build and offer the dashboard on every interface.
setup_commands:
  # METEOR needs Java. A new machine's own updates hold apt's locks for a while.
  - for attempt in $(seq 30); do sudo apt-get update -q && break; sleep 10; done
  - sudo DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qy python3-venv default-jre-headless
  - python3 -m venv ~/capsweep/venv
  - >-
    printf '%s\n' 'source ~/capsweep/venv/bin/activate'
    'export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none'
    > ~/capsweep/environment
  - grep -q capsweep/environment ~/.bashrc || echo 'source ~/capsweep/environment' >> ~/.bashrc
  - ~/capsweep/venv/bin/pip install -c ~/capsweep/constraints.txt ~/capsweep/dist/capsweep-*.whl 'ray[default]' boto3
  # A rebuilt wheel may keep its version number.
  - ~/capsweep/venv/bin/pip install --force-reinstall --no-deps ~/capsweep/dist/capsweep-*.whl
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
