"""DataLost: something that held a release's data has gone."""
