import { Injectable } from '@nestjs/common';
import type { Duration } from 'nestjs-outcomes';

/** How long the handlers wait before they try again. The demonstration shortens them. */
@Injectable()
export class Delays {
  payment: Duration = '30s';
  reading: Duration = '5s';
}
