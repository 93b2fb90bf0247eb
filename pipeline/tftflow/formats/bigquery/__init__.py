"""BigQuery tables, views and queries, through the Storage Read API."""
