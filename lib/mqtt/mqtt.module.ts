import { Module } from '@nestjs/common';
import { transportModule } from '../nest/transport.module.js';
import { MqttServer } from './mqtt.server.js';
import type { MqttOptions } from './options.js';
import { MqttPublisher } from './publisher/mqtt.publisher.js';

/** Provides `MqttServer` and `MqttPublisher` to the whole app, through `forRoot` or `forRootAsync`. */
@Module({})
export class MqttModule extends transportModule<MqttOptions>(MqttServer, MqttPublisher) {}
