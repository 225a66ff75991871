// Each installed app gets one of the two files beside this one in its place.
export * from './broker.mqtt.js';
