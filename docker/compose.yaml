# Three controllers, two nameservers, and a group of two brokers that fails over by itself.
# Build the image with docker/build first. docs/docker.md has the rest.
name: boostermq

x-server: &server
  image: ${BOOSTERMQ_IMAGE:-boostermq}
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 1m
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: { driver: local }

x-controller: &controller
  <<: *server
  command: controller -c /controller.conf

x-namesrv: &namesrv
  <<: *server
  command: namesrv

x-broker: &broker
  <<: *server
  command: broker -c /broker.conf
  configs: [broker.conf]
  depends_on: [controller0, controller1, controller2, namesrv0, namesrv1]

# The image's own health check covers nameservers and brokers.
services:
  controller0:
    <<: *controller
    configs: [{ source: controller0, target: /controller.conf }]
    healthcheck: { test: [CMD, boostermq, health, "10.98.76.10:9878"] }
    networks: { default: { ipv4_address: 10.98.76.10 } }
    volumes: ["controller0:/data"]
  controller1:
    <<: *controller
    configs: [{ source: controller1, target: /controller.conf }]
    healthcheck: { test: [CMD, boostermq, health, "10.98.76.11:9878"] }
    networks: { default: { ipv4_address: 10.98.76.11 } }
    volumes: ["controller1:/data"]
  controller2:
    <<: *controller
    configs: [{ source: controller2, target: /controller.conf }]
    healthcheck: { test: [CMD, boostermq, health, "10.98.76.12:9878"] }
    networks: { default: { ipv4_address: 10.98.76.12 } }
    volumes: ["controller2:/data"]

  namesrv0:
    <<: *namesrv
    networks: { default: { ipv4_address: 10.98.76.20 } }
    ports: ["127.0.0.1:9876:9876"]
    volumes: ["namesrv0:/data"]
  namesrv1:
    <<: *namesrv
    networks: { default: { ipv4_address: 10.98.76.21 } }
    ports: ["127.0.0.1:9877:9876"]
    volumes: ["namesrv1:/data"]

  # Clients, controllers and the other broker all dial the one address that a broker advertises.
  # So that is its address on this network, which a Linux host reaches with no published port.
  broker0:
    <<: *broker
    networks: { default: { ipv4_address: 10.98.76.30 } }
    volumes: ["broker0:/data"]
  broker1:
    <<: *broker
    networks: { default: { ipv4_address: 10.98.76.31 } }
    volumes: ["broker1:/data"]

configs:
  controller0:
    content: |
      controllerDLegerPeers=n0-10.98.76.10:9878;n1-10.98.76.11:9878;n2-10.98.76.12:9878
      controllerDLegerSelfId=n0
  controller1:
    content: |
      controllerDLegerPeers=n0-10.98.76.10:9878;n1-10.98.76.11:9878;n2-10.98.76.12:9878
      controllerDLegerSelfId=n1
  controller2:
    content: |
      controllerDLegerPeers=n0-10.98.76.10:9878;n1-10.98.76.11:9878;n2-10.98.76.12:9878
      controllerDLegerSelfId=n2
  broker.conf:
    content: |
      brokerName=broker-a
      namesrvAddr=10.98.76.20:9876;10.98.76.21:9876
      enableControllerMode=true
      controllerAddr=10.98.76.10:9878;10.98.76.11:9878;10.98.76.12:9878

networks:
  default:
    ipam:
      # Other containers get addresses from the upper half.
      config: [{ subnet: 10.98.76.0/24, ip_range: 10.98.76.128/25 }]

volumes:
  controller0:
  controller1:
  controller2:
  namesrv0:
  namesrv1:
  broker0:
  broker1:
