"""DataCutOff: a deploy deleted no data, but left the release on a new claim, or with a password that its data lacks."""
