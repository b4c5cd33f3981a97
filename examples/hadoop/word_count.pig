-- The words of $input, the most frequent first.
lines = LOAD '$input' USING TextLoader() AS (line:chararray);
words = FOREACH lines GENERATE FLATTEN(TOKENIZE(line)) AS word;
counts = FOREACH (GROUP words BY word) GENERATE group AS word, COUNT(words) AS n;
sorted = ORDER counts BY n DESC, word;
STORE sorted INTO '$output';
