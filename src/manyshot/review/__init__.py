"""The review page: a local web app for accepting, correcting and auditing labels."""
