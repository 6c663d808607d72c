{
 "version": 1,
 "name": "feature",
 "upstream": {
  "remote": "upstream"
 },
 "change": {
  "source": "change"
 },
 "forge": {
  "kind": "github",
  "apiUrl": "http://127.0.0.1:40217/api/v3",
  "pushRemote": "fork",
  "settle": "50ms",
  "timeout": 20
 },
 "setup": "true",
 "checks": {
  "unit": "test -f src/feature.txt"
 },
 "witnesses": {
  "feature": {
   "run": "cat src/feature.txt",
   "failsWith": "No such file"
  }
 },
 "runtime": {
  "start": [
   "python",
   "server.py",
   "{port}"
  ],
  "url": "http://127.0.0.1:18765/mcp"
 },
 "schema": {
  "require": [
   "old"
  ]
 },
 "e2e": {
  "calls": [
   {
    "tool": "old",
    "arguments": {
     "a": 1
    },
    "expect": {
     "sum": 1
    }
   }
  ]
 },
 "criteria": [
  {
   "text": "The feature exists.",
   "checks": [
    "unit"
   ],
   "witnesses": [
    "feature"
   ]
  },
  {
   "text": "It reads well.",
   "attest": true
  }
 ]
}