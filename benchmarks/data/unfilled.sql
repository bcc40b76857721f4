CREATE TABLE unfilled (LIKE inspections INCLUDING ALL);
