# A daemon and one worker. docs/deployment.md says how to fill ./secrets.
name: whet

x-whet: &whet
  image: whet
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  daemon:
    <<: *whet
    command:
      - serve
      - --db=/var/lib/whet/records.db
      - --listen=0.0.0.0:7461
      - --http=0.0.0.0:7462
      - --tls-cert=/run/secrets/cert
      - --tls-key=/run/secrets/key
      - --tokens=/etc/whet/access/tokens
    ports: ["7461:7461", "7462:7462"]
    volumes:
      - records:/var/lib/whet
      # A folder: a file that is mounted alone keeps its old contents when it is replaced.
      - type: bind
        source: ./secrets/access
        target: /etc/whet/access
        read_only: true
        bind: {create_host_path: false}
    secrets: [cert, key]

  worker:
    <<: *whet
    command:
      - worker
      - --server=daemon:7461
      - --ca=/run/secrets/cert
      - --token-file=/run/secrets/worker-token
    # Whole cores. A quota, such as `cpus`, would stall kernels while they are timed.
    cpuset: ${WHET_CORES:-1}
    depends_on: [daemon]
    secrets: [cert, worker-token]

volumes:
  records:

secrets:
  cert: {file: secrets/cert.pem}
  key: {file: secrets/key.pem}
  worker-token: {file: secrets/worker.token}
