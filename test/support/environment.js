// Keeps Google's client on loopback: without these it probes a metadata server and dials the real service.
process.env.METADATA_SERVER_DETECTION = 'none';
process.env.GOOGLE_CLOUD_PROJECT = 'test-project';
if (!/^(127\.0\.0\.1|localhost):/.test(process.env.PUBSUB_EMULATOR_HOST ?? '')) {
  process.env.PUBSUB_EMULATOR_HOST = '127.0.0.1:1';
}
