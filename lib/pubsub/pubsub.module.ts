import { Module } from '@nestjs/common';
import { transportModule } from '../nest/transport.module.js';
import type { PubSubOptions } from './options.js';
import { PubSubPublisher } from './publisher/pubsub.publisher.js';
import { PubSubServer } from './pubsub.server.js';

/** `forRoot` and `forRootAsync` provide `PubSubServer` and `PubSubPublisher` to every module. */
@Module({})
export class PubSubModule extends transportModule<PubSubOptions>(PubSubServer, PubSubPublisher) {}
