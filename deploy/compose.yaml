# Four validators on one machine, for trying Quorate. In a real network each member runs one.
#
#   docker build -t quorate .
#   docker compose -f deploy/compose.yaml up -d
#   docker compose -f deploy/compose.yaml run --rm client status
#
# The first start founds the network: under PBFT, unless CONSENSUS is raft or paxos.

x-validator: &validator
  image: ${QUORATE_IMAGE:-quorate}
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    found:
      condition: service_completed_successfully

services:
  # Makes the homes and the genesis file on the first start, and does nothing afterwards.
  found:
    image: ${QUORATE_IMAGE:-quorate}
    user: root
    entrypoint: [bash, /found]
    environment:
      CONSENSUS: ${CONSENSUS:-pbft}
    network_mode: none
    healthcheck:
      disable: true
    volumes:
      - ./found:/found:ro
      - client:/var/lib/quorate
      - node0:/homes/node0
      - node1:/homes/node1
      - node2:/homes/node2
      - node3:/homes/node3

  node0:
    <<: *validator
    volumes: ["node0:/var/lib/quorate"]
    ports: ["127.0.0.1:${PORT0-7400}:7400"]
    networks: { clients: {}, peers: { aliases: [peer0] } }

  node1:
    <<: *validator
    volumes: ["node1:/var/lib/quorate"]
    ports: ["127.0.0.1:${PORT1-7401}:7400"]
    networks: { clients: {}, peers: { aliases: [peer1] } }

  node2:
    <<: *validator
    volumes: ["node2:/var/lib/quorate"]
    ports: ["127.0.0.1:${PORT2-7402}:7400"]
    networks: { clients: {}, peers: { aliases: [peer2] } }

  node3:
    <<: *validator
    volumes: ["node3:/var/lib/quorate"]
    ports: ["127.0.0.1:${PORT3-7403}:7400"]
    networks: { clients: {}, peers: { aliases: [peer3] } }

  # The command line, in a folder with the genesis file and the accounts' keys.
  client:
    image: ${QUORATE_IMAGE:-quorate}
    profiles: [client]
    environment:
      QUORATE_GENESIS: genesis.json
      QUORATE_RPC: http://node0:7400,http://node1:7400,http://node2:7400,http://node3:7400
    healthcheck:
      disable: true
    volumes: ["client:/var/lib/quorate"]
    networks: [clients]

networks:
  clients:
  peers:
    internal: true

volumes:
  client:
  node0:
  node1:
  node2:
  node3:
