import { subscriptionPrefix } from '../../store/names.js';

const FULL_NAME = /^projects\/[^/\s]+\/(topics|subscriptions)\/([^/]*)$/;

export function topicPath(projectId: string, name: string): string {
  return name.startsWith('projects/') ? name : `projects/${projectId}/topics/${name}`;
}

export function subscriptionPath(projectId: string, name: string): string {
  return name.startsWith('projects/') ? name : `projects/${projectId}/subscriptions/${name}`;
}

/** A subscription's part of a retry store. In its service's own project, it goes by its short name. */
export function storePrefixOf(name: string, projectId?: string): string {
  return subscriptionPrefix(projectId === undefined ? name : name.replace(subscriptionPath(projectId, ''), ''));
}

/** Why the service would refuse this name, short or full. With `kind`, a full name must be of that kind. */
export function resourceNameFault(name: string, kind?: 'topics' | 'subscriptions'): string | undefined {
  const full = FULL_NAME.exec(name);
  if (full ? kind !== undefined && full[1] !== kind : name.includes('/')) {
    const forms = (kind ? [kind] : ['topics', 'subscriptions']).map((each) => `projects/PROJECT/${each}/NAME`);
    return `a name with a slash must have the form ${forms.join(' or ')}`;
  }
  const id = full ? full[2] : name;
  if (id.length < 3 || id.length > 255) return 'a Pub/Sub name must have 3 to 255 characters';
  if (!/^[A-Za-z][\w.~+%-]*$/.test(id)) {
    return 'a Pub/Sub name must start with a letter, and have only letters, digits and - _ . ~ + %';
  }
  return id.startsWith('goog') ? "a Pub/Sub name must not start with 'goog'" : undefined;
}
