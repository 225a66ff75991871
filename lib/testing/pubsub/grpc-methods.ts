import type { protos } from '@google-cloud/pubsub';
import type { OutgoingMessage } from '../../pubsub/api.js';
import { LIMITS } from '../../pubsub/client/limits.js';
import type { Call, MemorySubscriptionDefinition } from './model.js';
import { checkRange } from './rules.js';
import type { Service } from './service.js';

type Messages = typeof protos.google.pubsub.v1;
type Subscription = protos.google.pubsub.v1.ISubscription;
type Duration = protos.google.protobuf.IDuration;

export interface Decoder<Message> {
  decode(bytes: Uint8Array): Message;
}

export interface Encoder<Message> {
  encode(message: Message): { finish(): Uint8Array };
}

/** A unary method, from the bytes of its request to the bytes of its response. */
export type Method = (request: Buffer) => Promise<Uint8Array>;

/** The unary methods, by service and name. gRPC answers any other with UNIMPLEMENTED. */
export function unaryMethods(service: Service, { google }: typeof protos): Record<string, Method> {
  const v1: Messages = google.pubsub.v1;
  const { Empty } = google.protobuf;

  function method<Request, Response>(
    decoder: Decoder<Request>,
    encoder: Encoder<Response>,
    describe: (request: Request) => Call,
    effect: (request: Request) => NoInfer<Response> | void,
  ): Method {
    return async (bytes) => {
      const request = decoder.decode(bytes);
      const response = await service.serve(describe(request), () => effect(request));
      return encoder.encode(response ?? ({} as Response)).finish();
    };
  }

  const describeSubscription = (name: string): Subscription => toSubscription(service.subscription(name).definition);

  return {
    'Publisher/CreateTopic': method(
      v1.Topic,
      v1.Topic,
      ({ name }) => ({ name: 'createTopic', resource: name }),
      ({ name }) => {
        service.createTopic(name);
        return { name };
      },
    ),
    'Publisher/GetTopic': method(
      v1.GetTopicRequest,
      v1.Topic,
      ({ topic }) => ({ name: 'getTopic', resource: topic }),
      ({ topic }) => {
        service.topic(topic);
        return { name: topic };
      },
    ),
    'Publisher/DeleteTopic': method(
      v1.DeleteTopicRequest,
      Empty,
      ({ topic }) => ({ name: 'deleteTopic', resource: topic }),
      ({ topic }) => service.deleteTopic(topic),
    ),
    'Publisher/Publish': method(
      v1.PublishRequest,
      v1.PublishResponse,
      ({ topic, messages }) => ({ name: 'publish', resource: topic, messages: messages.length }),
      ({ topic, messages }) => ({ messageIds: service.publish(topic, messages as OutgoingMessage[]) }),
    ),
    'Subscriber/CreateSubscription': method(
      v1.Subscription,
      v1.Subscription,
      ({ name }) => ({ name: 'createSubscription', resource: name }),
      (subscription) => {
        service.createSubscription(toDefinition(subscription));
        return describeSubscription(subscription.name);
      },
    ),
    'Subscriber/GetSubscription': method(
      v1.GetSubscriptionRequest,
      v1.Subscription,
      ({ subscription }) => ({ name: 'getSubscription', resource: subscription }),
      ({ subscription }) => describeSubscription(subscription),
    ),
    'Subscriber/DeleteSubscription': method(
      v1.DeleteSubscriptionRequest,
      Empty,
      ({ subscription }) => ({ name: 'deleteSubscription', resource: subscription }),
      ({ subscription }) => service.deleteSubscription(subscription),
    ),
    'Subscriber/Pull': method(
      v1.PullRequest,
      v1.PullResponse,
      ({ subscription }) => ({ name: 'pull', resource: subscription }),
      ({ subscription, maxMessages }) => {
        checkRange('maxMessages', maxMessages, 1, 2 ** 31 - 1);
        const receivedMessages = service.subscription(subscription).lease(maxMessages);
        return { receivedMessages } as protos.google.pubsub.v1.IPullResponse;
      },
    ),
    'Subscriber/Acknowledge': method(
      v1.AcknowledgeRequest,
      Empty,
      ({ subscription, ackIds }) => ({ name: 'acknowledge', resource: subscription, ackIds }),
      ({ subscription, ackIds }) => service.acknowledge(subscription, ackIds),
    ),
    'Subscriber/ModifyAckDeadline': method(
      v1.ModifyAckDeadlineRequest,
      Empty,
      ({ subscription: resource, ackIds, ackDeadlineSeconds: seconds }) => ({
        name: 'modifyAckDeadline',
        resource,
        ackIds,
        seconds,
      }),
      (request) => service.modifyAckDeadline(request.subscription, request.ackIds, request.ackDeadlineSeconds),
    ),
  };
}

function toDefinition(subscription: protos.google.pubsub.v1.Subscription): MemorySubscriptionDefinition {
  const { name, topic, ackDeadlineSeconds, enableMessageOrdering, enableExactlyOnceDelivery, filter } = subscription;
  const { deadLetterPolicy, retryPolicy } = subscription;
  return {
    name,
    topic,
    ackDeadlineSeconds,
    enableMessageOrdering,
    enableExactlyOnceDelivery,
    filter,
    deadLetterPolicy: deadLetterPolicy
      ? {
          deadLetterTopic: deadLetterPolicy.deadLetterTopic ?? '',
          maxDeliveryAttempts: deadLetterPolicy.maxDeliveryAttempts || LIMITS.minDeliveryAttempts,
        }
      : undefined,
    retryPolicy: retryPolicy
      ? {
          minimumBackoff: toMilliseconds(retryPolicy.minimumBackoff),
          maximumBackoff: toMilliseconds(retryPolicy.maximumBackoff),
        }
      : undefined,
  };
}

function toSubscription({ ackDeadlineSeconds, retryPolicy, ...rest }: MemorySubscriptionDefinition): Subscription {
  return {
    ...rest,
    ackDeadlineSeconds: ackDeadlineSeconds || LIMITS.minAckDeadlineSeconds,
    retryPolicy: retryPolicy && {
      minimumBackoff: toDuration(retryPolicy.minimumBackoff),
      maximumBackoff: toDuration(retryPolicy.maximumBackoff),
    },
  };
}

function toMilliseconds(duration: Duration | null | undefined): number | undefined {
  return duration ? Math.round(Number(duration.seconds) * 1000 + Number(duration.nanos) / 1e6) : undefined;
}

function toDuration(ms: number | undefined): Duration | undefined {
  return ms === undefined ? undefined : { seconds: Math.floor(ms / 1000), nanos: (ms % 1000) * 1e6 };
}
