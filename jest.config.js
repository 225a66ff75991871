export default {
  roots: ['<rootDir>/test', '<rootDir>/sample'],
  testMatch: ['**/*.spec.ts'],
  testTimeout: 30_000,
  // Most of the time goes in waiting for brokers and delays, so more workers than cores still help.
  maxWorkers: 3,
  reporters: ['default', '<rootDir>/test/support/legs.js'],
  setupFiles: ['<rootDir>/test/support/environment.js'],
  extensionsToTreatAsEsm: ['.ts'],
  moduleNameMapper: {
    '^nestjs-outcomes$': '<rootDir>/lib/index.ts',
    '^nestjs-outcomes/(.*)$': '<rootDir>/lib/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
  transform: { '^.+\\.ts$': ['ts-jest', { useESM: true, tsconfig: '<rootDir>/test/tsconfig.json' }] },
};
